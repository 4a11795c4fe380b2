"""A node as calls of kernels on tiles."""
