"""The named passes on graphs, on stages and on loops. `lowering.lower` lists them in order."""
