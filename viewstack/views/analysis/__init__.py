"""What can be found out about a view: merges, inverses, layouts, windows and shards."""
