"""The graph of loop nests that every back end compiles."""
