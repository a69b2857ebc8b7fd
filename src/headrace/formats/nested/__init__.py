"""JSON and XML, whose records nest."""
