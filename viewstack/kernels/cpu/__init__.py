"""Runs plans on the CPU: NumPy stages tiles, and generated code multiplies and transposes them."""
