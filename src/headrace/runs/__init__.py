"""A run: what it will do, in which order, how often it tries, and who is told."""
