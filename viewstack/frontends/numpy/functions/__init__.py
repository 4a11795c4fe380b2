"""What each of NumPy's functions records. A module registers those that it implements."""
