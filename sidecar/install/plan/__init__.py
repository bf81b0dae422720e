"""Deciding an installation: the edits to a pod, and the preconditions under which they are right."""
