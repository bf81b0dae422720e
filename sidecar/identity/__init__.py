"""Who is calling, and how the server comes to believe the sidecar."""
