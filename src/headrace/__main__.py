"""The command line as a process of its own, which may set what a library must leave alone."""

import gc
import io
import os
import sys

from headrace.cli import main as command_line


def main() -> None:
    # Redirected output is cp1252 on Windows, which cannot print every name or cell.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Arrow's own allocator keeps some 70 MB that DuckDB could have used.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Searching modules for cycles, as they load and again at exit, costs a sixth of a short run.
    gc.set_threshold(100_000)
    try:
        command_line(prog_name="headrace")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
