"""The forwarding path: HTTP/1.1 over TLS, from a caller to the server and back."""
