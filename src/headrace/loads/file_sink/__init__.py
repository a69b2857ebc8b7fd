"""Loads whose sink is a file connection."""

from headrace.loads.file_sink.sink import FileSink

__all__ = ["FileSink"]
