"""How stages run: what is stored, the tiles, and each stage's loops and lanes."""
