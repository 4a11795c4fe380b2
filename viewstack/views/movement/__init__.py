"""The movement ops, each an edit of a draft."""
