"""A graph as stages: loop nests whose reads and writes are forms in their loops."""
