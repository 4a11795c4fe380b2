"""Integer expressions: normal form, ranges, printers and the sympy bridge."""
