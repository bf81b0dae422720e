"""The forms in which `show` prints events: text, JSON, CSV and a summary."""
