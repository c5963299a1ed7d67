"""`app.conf`. Code wins over `POTATOQ_<NAME>` in the environment, which wins over the defaults."""

import copy
import json
import re
from collections.abc import Callable, Mapping
from typing import Any
from zoneinfo import ZoneInfo

from potatoq_sa.model import celery, options, values
from potatoq_sa.model.codec import Bounds
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.routes import check_routes
from potatoq_sa.model.values import Check, optional

_PREFIX = "POTATOQ_"
# Kubernetes defines these in every pod if the namespace has a service whose name begins with "potatoq".
_SERVICE_LINK = re.compile(r"_(PORT|SERVICE)(_|$)")
_BLANK = " \t\r\n\"'"
_QUOTED = re.compile(r"""^(["'])(.*)\1$""", re.DOTALL)


def _address(name: str, value: Any) -> Any:
    """A URL or an engine. It is checked where it is opened, and never echoed."""
    return value.strip().strip("'\"") or None if isinstance(value, str) else value


def _as_meant(text: str) -> Any:
    """A variable's value. Docker's --env-file, unlike a shell, leaves the quotes on."""
    text = _QUOTED.sub(r"\2", text.strip())
    try:
        return json.loads(text) if text.startswith(("[", "{")) else text
    except ValueError as error:
        raise ConfigurationError(f"Write a list or a dict as JSON. {error}.") from None


def _is_broker_url(value: Any) -> bool:
    return str(value).lower().startswith(("redis:", "rediss:", "amqp:", "amqps:"))


def _zone(name: str, value: Any) -> str:
    try:
        return ZoneInfo(str(value).strip()).key
    except KeyError, ValueError, OSError:
        values.refuse(name, value, "a time zone such as 'Europe/Berlin'")


def _mapping(name: str, value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else values.refuse(name, value, "a dict")


_SETTINGS: dict[str, tuple[Check[Any], Any]] = {
    "database": (_address, None),
    "broker": (_address, None),
    "schema": (optional(values.short_label), None),
    "outbox": (values.flag, True),
    "include": (values.labels, ()),
    "timezone": (_zone, "UTC"),
    "beat_schedule": (_mapping, {}),
    "task_routes": (check_routes, {}),
    "task_always_eager": (values.flag, False),
    "task_eager_propagates": (values.flag, False),
    "result_expires": (optional(values.period), 86400.0),
    "unknown_job_timeout": (values.period, 86400.0),
    "max_payload_bytes": (values.whole(2), Bounds().max_bytes),
    "max_payload_depth": (values.whole(1), Bounds().max_depth),
    "worker_concurrency": (values.whole(1, 100_000), 10),
    "worker_processes": (optional(values.whole(1, 1024)), None),
    "worker_max_solo_processes": (values.whole(1, 1024), 16),
    "worker_max_tasks_per_child": (optional(values.whole(1)), None),
    "worker_max_memory_per_child": (optional(values.kibibytes), None),
    "worker_shutdown_timeout": (values.seconds, 25.0),
    "worker_lost_after": (values.period, 15.0),
    "worker_poll_interval": (optional(values.period), None),
    **{
        f"task_{name}": (check, getattr(options.Options, name))
        for name, check in options.CHECKS.items()
        if name not in options.PER_TASK
    },
}

_SYNONYMS = {
    "broker_url": "broker",
    "database_url": "database",
    "imports": "include",
    "task_default_queue": "task_queue",
    "task_default_priority": "task_priority",
    "task_default_rate_limit": "task_rate_limit",
}


class Settings:
    # The values are the instance's own attributes, or monkeypatch and mock couldn't put them back.
    __slots__ = ("__dict__", "_on_change", "_values")
    _values: dict[str, Any]
    _on_change: Callable[[str], None]

    def __init__(self, environment: Mapping[str, str], on_change: Callable[[str], None]) -> None:
        object.__setattr__(self, "_values", vars(self))
        object.__setattr__(self, "_on_change", on_change)
        self._values.update({name: copy.copy(default) for name, (_, default) in _SETTINGS.items()})
        for variable, text in environment.items():
            if variable.startswith(_PREFIX) and text.strip(_BLANK) and not _SERVICE_LINK.search(variable):
                try:
                    self[variable.removeprefix(_PREFIX).lower()] = _as_meant(text)
                except ConfigurationError as error:
                    raise ConfigurationError(f"{variable} in the environment: {error}") from None

    def update(self, settings: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        for name, value in {**(settings or {}), **more}.items():
            self[name] = value

    def update_from(self, source: object, namespace: str | None = None) -> None:
        """From a mapping, or a module's or class's attributes.

        Without a namespace, an object's upper-case names that aren't ours belong to someone else.
        """
        named = source if isinstance(source, Mapping) else {key: getattr(source, key) for key in dir(source)}
        prefix = f"{namespace.lower().rstrip('_')}_" if namespace else ""
        for key, value in named.items():
            name = key.lower().removeprefix(prefix)
            if key.startswith("_") or not key.lower().startswith(prefix):
                continue
            ours = name in _SETTINGS or name in _SYNONYMS or celery.is_known(name)
            plain = isinstance(value, str | int | float | list | tuple | dict | None)
            if ours and not isinstance(value, type):
                self[name] = value
            elif plain and (namespace or key.islower()):
                self[name] = value  # raises, with a suggestion

    def task_defaults(self) -> dict[str, Any]:
        return {name: self[f"task_{name}"] for name in options.CHECKS.keys() - options.PER_TASK}

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.max_payload_bytes, self.max_payload_depth)

    def __setitem__(self, name: str, value: Any) -> None:
        name = _SYNONYMS.get(name, name)
        if name in _SETTINGS:
            value = _SETTINGS[name][0](name, value)
            if name == "broker" and value is not None and not _is_broker_url(value):
                name = "database"
            self._values[name] = value
            self._on_change(name)
        elif not celery.accepts(name, value):
            raise ConfigurationError(self._unknown(name))

    def __getitem__(self, name: str) -> Any:
        return self._values[_SYNONYMS.get(name, name)]

    def __getattr__(self, name: str) -> Any:
        try:
            return self._values[_SYNONYMS.get(name, name)]
        except KeyError:
            raise AttributeError(self._unknown(name)) from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    @staticmethod
    def _unknown(name: str) -> str:
        if advice := celery.advice(name):
            return f"Unknown setting {name!r}.{advice}"
        return values.unknown("setting", name, [*_SETTINGS, *_SYNONYMS])
