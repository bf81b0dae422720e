"""From a request in progress to its events."""
