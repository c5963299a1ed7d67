"""What an address asks for, as arguments for `app.jobs`."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from flask import request

from potatoq_sa.model import values

PERIODS = {"1h": timedelta(hours=1), "6h": timedelta(hours=6), "24h": timedelta(hours=24)}

_FILTERS = ("state", "queue", "task", "error", "error_is", "error_type", "workflow", "since", "until")


def given() -> dict[str, str]:
    return {name: request.args[name] for name in _FILTERS if name in request.args}


def filters(texts: Mapping[str, str]) -> dict[str, Any]:
    return {name: _moment(name, text) if name in ("since", "until") else text for name, text in texts.items()}


def _moment(name: str, text: str) -> datetime | timedelta:
    try:
        return PERIODS.get(text) or datetime.fromisoformat(text)
    except ValueError:
        values.refuse(name, text, f"{', '.join(PERIODS)} or a time such as 2030-01-31T09:00Z")
