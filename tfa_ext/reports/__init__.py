"""HTML pages about a run. They need the `explain` extra."""
