"""The plan for stages that run together, a tile at a time."""
