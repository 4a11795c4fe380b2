"""A view as tables, pictures and words."""
