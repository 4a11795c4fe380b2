"""The back end that generates SIMD code and runs it in this process."""
