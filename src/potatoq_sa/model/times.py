"""Times in words, for the command line, the dashboard and explanations."""

from datetime import UTC, datetime

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))


def duration(seconds: float) -> str:
    """In its largest unit, with the next one while that still matters."""
    if seconds <= 0:
        return "0 s"
    if seconds < 0.9995:
        return f"{max(seconds * 1000, 1):.0f} ms"
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    whole = round(seconds)
    place = next(place for place, (_, size) in enumerate(_UNITS) if whole >= size)
    unit, size = _UNITS[place]
    count, rest = divmod(whole, size)
    if count < 10 and rest >= _UNITS[place + 1][1]:
        smaller, smaller_size = _UNITS[place + 1]
        return f"{count} {unit} {rest // smaller_size} {smaller}"
    return f"{count:,} {unit}"


def instant(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
