"""Nodes as stages that run together a tile at a time, with the values between them in scratch."""
