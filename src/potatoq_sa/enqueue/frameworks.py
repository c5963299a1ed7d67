"""Fitting into Flask and FastAPI, whether they are imported before us, after us or never."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from potatoq_sa.enqueue.fastapi_threads import carry_sessions_out_of_threads
from potatoq_sa.enqueue.flask_requests import start_each_request_afresh


@cache
def integrate() -> None:
    _when_imported("flask.signals", start_each_request_afresh)
    _when_imported("fastapi.dependencies.utils", carry_sessions_out_of_threads)


def _when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportWatcher(name, callback))


class _ImportWatcher:
    """Finds one module as Python would have, and calls back once that module has run."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._callback = callback
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec is not None:
            loader: Any = _CallingBack(spec.loader, self._callback)
            spec.loader = loader
        return spec


class _CallingBack:
    def __init__(self, loader: Any, callback: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._callback(module)
