"""Numbers and times, as the pages put them."""

from datetime import datetime

from potatoq_sa.model.times import duration

_JOB_CHANGES = {"retry": "Queued", "cancel": "Cancelled", "delete": "Deleted"}
_OTHER_CHANGES = {"pause": "Paused. Jobs that are running will finish.", "resume": "Resumed."}


def number(value: float) -> str:
    return f"{value:,.0f}"


def compact(value: float) -> str:
    for suffix, size in (("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def relative(moment: datetime, now: datetime) -> str:
    seconds = round((moment - now).total_seconds())
    if seconds == 0:
        return "now"
    if abs(seconds) >= 60:  # a column of ticking seconds is hard to read
        seconds = int(seconds / 60) * 60
    return f"in {duration(seconds)}" if seconds > 0 else f"{duration(-seconds)} ago"


def notice(did: str, count: int) -> str | None:
    """It travels in the address, so it is chosen from these sentences and is never free text."""
    if verb := _JOB_CHANGES.get(did):
        return (
            f"{verb} {plural(count, 'job')}."
            if count
            else "Nothing changed: no such job was in a state for that."
        )
    return _OTHER_CHANGES.get(did)
