"""When a schedule fires. Moments go in with any time zone and come out in UTC.

When the clocks change, a schedule for certain hours fires once: in the first pass of a repeated hour, and
at the end of a skipped one. A schedule for every hour keeps its pace through both.
"""

from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from potatoq_sa.model.crontab import Crontab
from potatoq_sa.model.exceptions import ConfigurationError

_MINUTE = timedelta(minutes=1)
_SHORTEST, _LONGEST = timedelta(milliseconds=1), timedelta(days=36500)
_ANY_MOMENT = datetime(2001, 1, 1, tzinfo=UTC)
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Recurrence(msgspec.Struct, frozen=True, omit_defaults=True):
    """An interval of `seconds`, or else a `cron` expression on the clock of `timezone`."""

    seconds: float = 0.0
    cron: str = ""
    both_days: bool = False  # the day of the month and the day of the week must both match
    timezone: str = "UTC"

    def after(self, moment: datetime) -> datetime:
        """The first tick later than `moment`. For an interval, `moment` is the previous tick."""
        moment = _in_utc(moment)
        return moment + timedelta(seconds=self.seconds) if self.seconds else self._cron_after(moment)

    def latest(self, first_due: datetime, now: datetime) -> datetime:
        """The last tick up to `now`, counting from the tick `first_due`, which is the least it can be."""
        tick, limit = _in_utc(first_due), _in_utc(now)
        if self.seconds:
            interval = timedelta(seconds=self.seconds)
            return tick + interval * max(0, (limit - tick) // interval)
        while (following := self.after(tick)) <= limit:
            middle = following + (limit - following) / 2
            if (probe := self.after(middle)) <= limit:
                tick = probe
            else:
                tick, limit = following, middle
        return tick

    def describe(self) -> str:
        if self.seconds:
            return f"every {_in_words(self.seconds)}"
        return f"{self.cron} ({self.timezone}{', both day fields' if self.both_days else ''})"

    def _cron_after(self, moment: datetime) -> datetime:
        # cronsim gets the bare wall clock: given a zone, it can answer with the past in a repeated hour.
        zone = ZoneInfo(self.timezone)
        local = moment.astimezone(zone)
        # In the first pass of a repeated hour, earlier readings of the clock are still to come.
        rewind = local.replace(fold=1).astimezone(UTC) - moment
        readings = CronSim(self.cron, local.replace(tzinfo=None) - rewind)
        readings.day_and |= self.both_days
        every_hour = len(readings.hours) == 24
        later: list[datetime] = []
        for reading in readings:
            ticks = _moments(reading, zone) if every_hour else [_first_moment(reading, zone)]
            later += [tick for tick in ticks if tick > moment]
            if ticks and ticks[0] > moment:
                return min(later)
        raise ConfigurationError(f"The schedule {self.cron!r} would never fire. Choose a date that exists.")


Schedule = Recurrence | Crontab | str | timedelta | float


def recurrence(schedule: Schedule, timezone: str | tzinfo | None = "UTC") -> Recurrence:
    """Check a schedule as a user wrote it. A crontab's own `tz` wins over `timezone`."""
    zone = _zone_name(timezone)
    match schedule:
        case Recurrence():
            return schedule
        case Crontab(expression, tz):
            _, _, day, _, weekday = expression.split()
            both_days = "*" not in (day, weekday)
            return _checked(expression, both_days, zone if tz is None else _zone_name(tz))
        case str():
            expression = " ".join(schedule.lower().split())
            return _checked(_NICKNAMES.get(expression, expression), False, zone)
        case timedelta():
            return _interval(schedule.total_seconds())
        case int() | float() if not isinstance(schedule, bool):
            return _interval(schedule)
    kind = type(schedule)
    raise ConfigurationError(
        f"A {kind.__module__}.{kind.__name__} is not a schedule. "
        "Use potatoq_sa.crontab(...), a cron string, a timedelta or a number of seconds."
    )


def _interval(seconds: float) -> Recurrence:
    if not _SHORTEST.total_seconds() <= seconds <= _LONGEST.total_seconds():
        raise ConfigurationError(
            f"A schedule can't repeat every {seconds} seconds. Choose between a millisecond and 100 years."
        )
    return Recurrence(seconds=float(seconds))


def _checked(expression: str, both_days: bool, zone: str) -> Recurrence:
    if len(expression.split()) != 5:
        raise ConfigurationError(
            f"The cron string {expression!r:.80} needs five fields: minute, hour, day of month, month and "
            "day of week, as in '30 2 * * mon'. For an interval, pass a number of seconds or a timedelta."
        )
    result = Recurrence(cron=expression, both_days=both_days, timezone=zone)
    try:
        result.after(_ANY_MOMENT)
    except ConfigurationError:
        raise
    except (CronSimError, ValueError, TypeError, AssertionError) as error:
        raise ConfigurationError(
            f"The schedule {expression!r:.80} is invalid or would never fire ({error}). Use minutes 0-59, "
            "hours 0-23, a day that the month has, months 1-12 and weekdays 0-7, with ranges that ascend."
        ) from None
    return result


def _zone_name(zone: str | tzinfo | None) -> str:
    name = "UTC" if zone is None else str(zone)
    try:
        return ZoneInfo(name).key
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ConfigurationError(
            f"Unknown time zone {name!r:.80}. Use an IANA name, such as 'Europe/Berlin' or 'UTC'."
        ) from None


def _in_utc(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise ValueError(f"{moment} has no time zone. Pass an aware datetime.")
    return moment.astimezone(UTC)


def _moments(reading: datetime, zone: ZoneInfo) -> list[datetime]:
    """When the clock shows `reading`: never in a skipped hour, and twice in a repeated one."""
    first, second = (reading.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return [] if second < first else sorted({first, second})


def _first_moment(reading: datetime, zone: ZoneInfo) -> datetime:
    while not (moments := _moments(reading, zone)):
        reading += _MINUTE
    return moments[0]


def _in_words(seconds: float) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, length = next((unit for unit in units if seconds % unit[1] == 0), ("second", 1))
    return unit if seconds == length else f"{seconds / length:.15g} {unit}s"
