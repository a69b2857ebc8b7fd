"""The dbt layer: builds what needs it, and writes and lints models. dbt is imported only to run."""

from headrace.transform.build import transform
from headrace.transform.results import NodeResult

__all__ = ["NodeResult", "transform"]
