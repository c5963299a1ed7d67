"""`task_routes`: the queue and priority of tasks, by name pattern."""

import fnmatch
import re
from collections.abc import Mapping
from typing import Any

from potatoq_sa.model import values
from potatoq_sa.model.exceptions import ConfigurationError

Routes = dict[str | re.Pattern[str], dict[str, Any]]

_CHECKS: dict[str, values.Check[Any]] = {"queue": values.queue, "priority": values.priority}


def check_routes(name: str, value: Any) -> Routes:
    if not isinstance(value, Mapping):
        values.refuse(name, value, 'a dict such as {"shop.emails.*": {"queue": "emails"}}')
    routes: Routes = {}
    for pattern, target in value.items():
        options = target if isinstance(target, Mapping) else {"queue": target}
        for option in options.keys() - _CHECKS.keys():
            raise ConfigurationError(f"{name}[{pattern!r}]: {values.unknown('option', option, _CHECKS)}")
        routes[pattern] = {key: _CHECKS[key](f"{name}[{pattern!r}] {key}", options[key]) for key in options}
    return routes


def route(routes: Routes, task: str) -> dict[str, Any]:
    """An exact name wins; then the first pattern that matches."""
    routes = check_routes("task_routes", routes)  # the dict may have been changed in place
    if task in routes:
        return routes[task]
    for pattern, options in routes.items():
        if fnmatch.fnmatchcase(task, pattern) if isinstance(pattern, str) else pattern.match(task):
            return options
    return {}
