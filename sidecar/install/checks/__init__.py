"""The topics that `check` examines. Each is a function from an installation to its findings."""
