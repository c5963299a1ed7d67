"""What a row of the results is made of."""

from dataclasses import dataclass, field
from typing import Any

OURS = "ours"

Sample = dict[str, float]
"""Figures by unit. More is better where the unit ends in `/s`, and less elsewhere."""


@dataclass(frozen=True)
class Entry:
    """A contender's part in a scenario. Slow ones get fewer jobs, so that every run takes a few seconds."""

    contender: str
    jobs: int
    note: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    servers: tuple[str, ...] = ()  # where they differ from the scenario's
    compared: bool = True  # may set the best peer's figure

    @property
    def label(self) -> str:
        return f"{self.contender} ({self.note})" if self.note else self.contender


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    measure: str  # module.function in `scenarios`, called with the contender and the entry's options
    entries: list[Entry]
    servers: tuple[str, ...] = ("postgresql",)
    timeout: float = 60
    once: bool = False  # too slow to set up again, so the measure returns the samples of all its runs
    side_by_side: bool = False  # it has many figures, so its table has a column for each entry
