"""Stored events: their formats, their readers, pairing and verification."""
