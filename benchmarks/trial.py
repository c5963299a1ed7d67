"""One run of one contender. The harness describes it in the environment, which workers inherit."""

import json
import os
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

VARIABLE = "BENCHMARK_TRIAL"


@dataclass(frozen=True)
class Trial:
    scenario: str
    contender: str
    jobs: int
    options: dict[str, Any]
    database: str  # a URL, or empty if the contender needs none
    broker: str
    folder: str
    scale: float
    runs: int
    minutes: float

    @property
    def sqlalchemy_url(self) -> str:
        return self.database.replace("postgresql://", "postgresql+psycopg://")

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def seconds(self, full: float) -> float:
        return max(0.5, full * min(1, self.scale))

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}


@cache
def current() -> Trial:
    return Trial(**json.loads(os.environ[VARIABLE]))
