"""Loads: source, batches, sink. This package alone owns the transaction."""
