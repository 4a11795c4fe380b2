"""The state of Python that a function can reach: whether it has changed since a trace, and undoing a trace's writes."""
