"""Layouts as other libraries hold or write them."""
