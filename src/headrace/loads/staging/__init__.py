"""Staged tables, which Headrace creates, widens and keeps equal to what was delivered."""

from headrace.loads.staging.sink import StagingSink

__all__ = ["StagingSink"]
