"""Template configs, in the form of the NHSX Analytics Unit's library, as loads and steps."""

from headrace.adf.templates.config import read_template
from headrace.adf.templates.draft import Connections, Draft, PlannedWork
from headrace.adf.templates.planner import plan_template

__all__ = ["Connections", "Draft", "PlannedWork", "plan_template", "read_template"]
