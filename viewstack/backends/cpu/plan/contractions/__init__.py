"""The plans that run on the micro-kernel: products and reductions over windows, direct or by Winograd's algorithm."""
