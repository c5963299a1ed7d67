"""Importing what users name as text: `-A module:app`, `include=` and `autodiscover_tasks`."""

import importlib
import os
import sys
from types import ModuleType
from typing import Any

from potatoq_sa.model import values
from potatoq_sa.model.exceptions import ConfigurationError

NAME_THE_APP = "Point -A at your Potatoq app. If a factory sets it up, name it in a module that calls that."


def import_if_present(name: str) -> ModuleType | None:
    """An import that fails inside the module is that module's own error, and keeps its traceback."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def import_module(name: str) -> ModuleType:
    module = import_if_present(name) if name and not name.startswith(".") else None
    if module is None:
        raise ConfigurationError(
            f"There is no module {name!r} in {os.getcwd()} or on PYTHONPATH. "
            "Check the name, or run the command from your project's folder."
        )
    return module


def import_object(path: str) -> Any:
    """`package.module:name`, `package.module.name`, or a whole module, which may be given as a file."""
    where, _, attribute = path.strip().partition(":")
    if attribute.endswith(")"):
        raise ConfigurationError(f"{path} is a call. {NAME_THE_APP}")
    where = where.removesuffix(".py").removeprefix("./").strip("/").replace("/", ".")
    parent, _, last = where.rpartition(".")
    if not attribute and parent and not where.startswith(".") and import_if_present(where) is None:
        where, attribute = parent, last
    found: Any = import_module(where)
    for name in filter(None, attribute.split(".")):
        if not hasattr(found, name):
            raise ConfigurationError(f"{where}: {values.unknown('attribute', name, dir(found))}")
        found = getattr(found, name)
    return found


def search_working_directory() -> None:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
