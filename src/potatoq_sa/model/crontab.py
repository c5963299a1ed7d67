"""`crontab(...)`, with Celery's keywords and meaning."""

import re
from collections.abc import Iterable
from datetime import tzinfo
from typing import NamedTuple

import msgspec

from potatoq_sa.model.exceptions import ConfigurationError

Spec = int | str | Iterable[int | str]

_TERM = re.compile(r"(?:\*|(?P<first>\w{1,9})(?:-(?P<last>\w{1,9}))?)(?:/(?P<step>[1-9]\d{0,3}))?", re.ASCII)


class Crontab(msgspec.Struct, frozen=True):
    """Five cron fields, of which all must match. Plain cron is content with either of its day fields."""

    expression: str
    tz: str | tzinfo | None = None


def crontab(
    minute: Spec = "*",
    hour: Spec = "*",
    day_of_week: Spec = "*",
    day_of_month: Spec = "*",
    month_of_year: Spec = "*",
    *,
    tz: str | tzinfo | None = None,
) -> Crontab:
    """Fire whenever every field matches the clock in `tz`, which defaults to the app's `timezone`.

    A field is a number, a name, a collection of them, or text such as "*/15", "1,15", "22-2" or "mon-fri".
    Sunday is 0.
    """
    fields = (
        _MINUTE.as_cron(minute),
        _HOUR.as_cron(hour),
        _DAY.as_cron(day_of_month),
        _MONTH.as_cron(month_of_year),
        _WEEKDAY.as_cron(day_of_week),
    )
    return Crontab(" ".join(fields), tz)


class _Field(NamedTuple):
    keyword: str
    values: range
    names: str = ""

    def as_cron(self, spec: Spec) -> str:
        """The same text for every way to write the same values."""
        many = isinstance(spec, Iterable) and not isinstance(spec, str | bytes)
        chosen: set[int] = set()
        for part in spec if many else [spec]:  # type: ignore[union-attr]
            for term in str(part).split(","):
                chosen.update(self._expand(term.strip().lower()))
        if not chosen:
            raise ConfigurationError(
                f"crontab's {self.keyword} is empty, so it would never fire. Give a value."
            )
        ordered = sorted(chosen)
        if ordered == list(self.values):
            return "*"
        if len(ordered) > 2 and ordered == list(range(ordered[0], ordered[-1] + 1)):
            return f"{ordered[0]}-{ordered[-1]}"
        return ",".join(map(str, ordered))

    def _expand(self, term: str) -> list[int]:
        match = _TERM.fullmatch(term)
        if match is None:
            raise self._invalid(term)
        first = self._number(match["first"]) if match["first"] else self.values[0]
        if match["last"]:
            last = self._number(match["last"])
        else:
            last = first if match["first"] and not match["step"] else max(first, self.values[-1])
        if last < first:
            last += len(self.values)
        span = range(first, last + 1, int(match["step"] or 1))
        return [self.values[(number - self.values[0]) % len(self.values)] for number in span]

    def _number(self, word: str) -> int:
        if word.isdigit() and (int(word) in self.values or (self is _WEEKDAY and word == "7")):
            return int(word)
        for number, name in zip(self.values, self.names.split(), strict=False):
            if len(word) >= 3 and name.startswith(word):
                return number
        raise self._invalid(word)

    def _invalid(self, text: str) -> ConfigurationError:
        first, last = self.values[0], self.values[-1]
        names = f", names such as {self.names.split()[1][:3]!r}" if self.names else ""
        return ConfigurationError(
            f"crontab's {self.keyword} can't be {text!r:.60}. Use numbers from {first} to {last}{names}, "
            "or text such as '*', '*/2', '1,3' or '1-5'."
        )


_MINUTE = _Field("minute", range(60))
_HOUR = _Field("hour", range(24))
_DAY = _Field("day_of_month", range(1, 32))
_MONTH = _Field(
    "month_of_year",
    range(1, 13),
    "january february march april may june july august september october november december",
)
_WEEKDAY = _Field("day_of_week", range(7), "sunday monday tuesday wednesday thursday friday saturday")
