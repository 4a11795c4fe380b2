"""The back end in another process: its client and its server."""
