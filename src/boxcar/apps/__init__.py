"""Programs built on the client and the server."""
