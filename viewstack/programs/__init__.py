"""Compiled functions, as users hold them."""
