"""Kubernetes' audit model as plain values and functions: no sockets, no reactor."""
