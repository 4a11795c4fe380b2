"""The public computing functions: they check arguments, build a graph and hand it to an executor."""
