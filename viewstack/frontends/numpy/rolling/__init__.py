"""Rolling the steps that a trace repeats into time loops."""
