"""The command line as a process of its own, which may set what a library must leave alone."""

import atexit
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
    failure: list[int] = []
    atexit.register(_leave_abandoned_work, failure)  # the first registered is the last called
    try:
        command_line(prog_name="headrace")
    except SystemExit as ending:
        failure += [ending.code] if ending.code and isinstance(ending.code, int) else []
        raise
    finally:
        gc.freeze()


def _leave_abandoned_work(failure: list[int]) -> None:
    """Taking the interpreter apart can crash a thread that is still inside a driver."""
    if not failure:
        return
    from headrace.runs.threads import is_work_left_behind

    if is_work_left_behind():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(failure[0])


if __name__ == "__main__":
    main()
