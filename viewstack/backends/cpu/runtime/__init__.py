"""Calls of kernels, their memory and their threads."""
