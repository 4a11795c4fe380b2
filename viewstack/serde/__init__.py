"""Views as bytes and files."""
