"""Tracing a plain NumPy function into a graph."""
