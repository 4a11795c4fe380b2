"""Triton kernels, from the same nests as the CPU's."""
