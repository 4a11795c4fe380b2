"""The spellings that a chain may have. Its start decides which, since `transpose` and `repeat` differ between them."""
