"""`audit-sidecar demo`: a real sidecar between stand-ins for its neighbours."""
