"""The executors, and the arrays that they take."""
