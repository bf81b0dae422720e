"""Complete audit Events for Kubernetes aggregated API servers."""
