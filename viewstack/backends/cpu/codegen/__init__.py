"""The generators of machine code."""
