"""What both servers run on twisted.web: the admin port, and connections without credentials."""
