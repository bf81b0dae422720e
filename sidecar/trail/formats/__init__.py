"""Finding Events in the forms that log pipelines give them. `decoding.py` is the way in."""
