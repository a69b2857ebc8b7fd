"""Headrace, tuned dlt and a bare floor script, side by side: python -m benchmarks --help."""
