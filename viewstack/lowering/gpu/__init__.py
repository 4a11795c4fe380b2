"""Schedules for a GPU, and the loops of its launches. The stages are the CPU's, and have numbers for dims."""
