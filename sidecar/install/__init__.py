"""Putting the sidecar into an existing pod (`overlay`), and asking whether that worked (`check`)."""
