"""A node as loops, access maps and tiles."""
