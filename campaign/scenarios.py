"""Which fault meets which loads, and how often."""

from collections.abc import Callable
from dataclasses import dataclass

from campaign import faults
from campaign.workloads import Files, Models, Sinks, Tables

LOADS = (Tables, Files, Sinks)
WAREHOUSES = ("duckdb", "postgres")
_TRIES_FOR_A_HIT = 20


@dataclass(frozen=True)
class Scenario:
    fault: Callable
    workloads: tuple = LOADS
    hits: int = 2
    """For each seed and warehouse."""
    warehouses: tuple = WAREHOUSES

    def play(self, site, hits):
        """Up to three faults in a row, with or without new data between them, then a plain run."""
        if self.fault is not faults.kill:  # kills also meet the very first run
            site.change()
            site.recover()
        for _ in range(hits * _TRIES_FOR_A_HIT):
            site.change()
            for _ in range(min(site.random.randint(1, 3), hits - site.tally["hits"])):
                site.tally["hits"] += self.fault(site)
                if site.random.random() < 0.5:
                    site.change()
            site.recover()
            if site.tally["hits"] == hits:
                return
        raise AssertionError("The fault hardly ever met a run.")


SCENARIOS = {
    "kill-tables": Scenario(faults.kill, (Tables,), hits=20),
    "kill-files": Scenario(faults.kill, (Files,), hits=20),
    "kill-sinks": Scenario(faults.kill, (Sinks,), hits=20),
    "kill-dbt": Scenario(faults.kill, (Models,), hits=8),
    "interrupt": Scenario(faults.interrupt, hits=3),
    "interrupt-dbt": Scenario(faults.interrupt, (Models,), hits=1),
    "overlap": Scenario(faults.overlap),
    "overlap-dbt": Scenario(faults.overlap, (Models,), hits=1),
    "restart-source": Scenario(faults.restart("source"), (Tables, Sinks)),
    "restart-warehouse": Scenario(faults.restart("warehouse"), warehouses=("postgres",)),
    "cut-source": Scenario(faults.cut("source"), (Tables, Sinks)),
    "cut-warehouse": Scenario(faults.cut("warehouse"), hits=4, warehouses=("postgres",)),
    "lost-commit": Scenario(faults.lose_reply_to_commit, hits=4, warehouses=("postgres",)),
    "silent-source": Scenario(faults.silence_source, (Tables,), hits=1),
    "full-disk": Scenario(faults.fill_disk),
    "read-only-archive": Scenario(faults.protect_archive, (Files,), hits=1),
}
