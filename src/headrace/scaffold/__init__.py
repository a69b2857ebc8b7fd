"""The files of a new project, copied from the example."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the example inside this package; in a checkout it is the repository's root.
EXAMPLE = _PACKAGE / "example" if (_PACKAGE / "example").is_dir() else _PACKAGE.parents[2]
MACROS = EXAMPLE / "dbt_project" / "macros" / "headrace"
SAMPLE = _PACKAGE / "sample"
