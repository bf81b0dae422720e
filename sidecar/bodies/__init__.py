"""From the bytes of a request and its response to what the event says about them."""
