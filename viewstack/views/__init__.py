"""Views: the stack of blocks, its movement ops and its index expressions."""
