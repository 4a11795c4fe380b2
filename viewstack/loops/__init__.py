"""The loop IR: its tree, a builder, a printer and a verifier."""
