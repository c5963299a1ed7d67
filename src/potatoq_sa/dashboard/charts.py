"""The geometry of a chart. The template draws it as SVG, one unit wide for each point."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

HEIGHT = 100

# Tops whose halves are round too, in seconds, minutes, hours and days.
_ROUND_SECONDS = (
    0.1,
    0.2,
    0.5,
    1,
    2,
    4,
    10,
    20,
    30,
    60,
    120,
    240,
    600,
    1200,
    1800,
    3600,
    7200,
    14_400,
    43_200,
)
_DAY = 86_400


class Point(NamedTuple):
    at: datetime
    value: float
    height: float


class Chart(NamedTuple):
    points: list[Point]
    ticks: list[float]  # from the top down

    @classmethod
    def of(cls, values: Sequence[tuple[datetime, float]], top_for: Callable[[float], float]) -> Chart:
        top = top_for(max((value for _, value in values), default=0))
        # One failure among thousands must still show.
        points = [Point(at, value, value and round(max(value / top * HEIGHT, 1), 1)) for at, value in values]
        return cls(points, [top, top / 2, 0])

    @property
    def line(self) -> str:
        return " ".join(f"{x + 0.5},{HEIGHT - point.height:g}" for x, point in enumerate(self.points))


def round_count(peak: float) -> float:
    scale = 10 ** math.floor(math.log10(max(peak, 1)))
    tops = (step * scale for step in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10))
    return float(next(round(top) for top in tops if round(top) >= peak and round(top) % 2 == 0))


def round_seconds(peak: float) -> float:
    return next((top for top in _ROUND_SECONDS if top >= peak), None) or round_count(peak / _DAY) * _DAY
