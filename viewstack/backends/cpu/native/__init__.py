"""A program as a C library: a header, and an object file that needs no Python."""
