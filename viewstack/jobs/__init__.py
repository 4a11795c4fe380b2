"""The one unit of work that every executor runs, and its wire form."""
