"""The public computing functions: they check arguments, build a job and hand it to an executor."""
