"""The back end for CUDA devices."""
