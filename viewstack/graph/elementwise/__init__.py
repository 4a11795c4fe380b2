"""The small typed language of bodies and epilogues."""
