"""A run's config: its tables, where they come from, and how they are checked."""
