"""Installing in front of a server that has no trust flags, by way of the API relay."""
