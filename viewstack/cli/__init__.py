"""The `viewstack` command."""
