"""The converters of ATen's operators. Each takes a `Result`, and then every argument of the operator's schema."""
