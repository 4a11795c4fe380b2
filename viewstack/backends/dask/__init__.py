"""The back end for chunked arrays and clusters."""
