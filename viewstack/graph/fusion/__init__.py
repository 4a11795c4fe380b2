"""Passes that join nodes. They hold at every binding, so they run once, on a symbolic graph."""
