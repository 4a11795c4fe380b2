"""Index expressions: tracing them, and listing and printing their steps."""
