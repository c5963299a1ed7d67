"""The `@app.task` and `@shared_task` decorator, typed so that `delay()` is checked against the function."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, Literal, Unpack, overload

from potatoq_sa.api.task import Task
from potatoq_sa.model import values
from potatoq_sa.model.codec import Codec
from potatoq_sa.model.codec.annotations import outline_of
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.options import Options, TaskKeywords, check_options
lazy from potatoq_sa.api.app import Potatoq


class Declare:
    """`bind=True` passes the task first, and `transactional=True` a session; `delay()` takes neither."""

    def __init__(self, app: Callable[[], Potatoq], register: Callable[[Task[..., Any]], None]) -> None:
        self._app = app
        self._register = register

    @overload
    def __call__[**P, R](
        self, function: Callable[P, R], /, **options: Unpack[TaskKeywords]
    ) -> Task[P, R]: ...
    @overload
    def __call__[**P, R](
        self, *, bind: Literal[True], transactional: Literal[True], **options: Unpack[TaskKeywords]
    ) -> Callable[[Callable[Concatenate[Any, Any, P], R]], Task[P, R]]: ...
    @overload
    def __call__[**P, R](
        self, *, bind: Literal[True], transactional: Literal[False] = False, **options: Unpack[TaskKeywords]
    ) -> Callable[[Callable[Concatenate[Any, P], R]], Task[P, R]]: ...
    @overload
    def __call__[**P, R](
        self, *, transactional: Literal[True], bind: Literal[False] = False, **options: Unpack[TaskKeywords]
    ) -> Callable[[Callable[Concatenate[Any, P], R]], Task[P, R]]: ...
    @overload
    def __call__[**P, R](
        self,
        *,
        bind: Literal[False] = False,
        transactional: Literal[False] = False,
        **options: Unpack[TaskKeywords],
    ) -> Callable[[Callable[P, R]], Task[P, R]]: ...

    def __call__(self, *functions: Any, **options: Any) -> Any:
        given = check_options(options)
        if not functions:
            return lambda function: self._declare(function, given)
        return self._declare(functions[0], given)

    def _declare(self, function: Any, given: dict[str, Any]) -> Task[..., Any]:
        if not callable(function):
            raise ConfigurationError(f"A task is a function, not {function!r}. Give a name as name=.")
        name = given.get("name") or values.label("The task's name", _default_name(function))
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(f"{name} is a generator, so calling it would run nothing. Remove yield.")
        options = Options(**given)
        supplied = ["self"] * options.bind + ["session"] * options.transactional
        try:
            if supplied:
                outline_of(function).bind_partial(*supplied)
        except TypeError:
            raise ConfigurationError(f"{name} must take {' and '.join(supplied)} first.") from None
        options.limits("", name, Codec(name, function, skip=len(supplied)).parameters)
        task: Task[..., Any] = Task(function, name, given, self._app)
        self._register(task)
        return task


def _default_name(function: Any) -> str:
    if not hasattr(function, "__name__"):
        raise ConfigurationError(f"{function!r} has no name of its own. Give the task a name=.")
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        # A worker imports the script by its file name, and must arrive at the same task name.
        script = sys.modules[module]
        module = script.__spec__.name if script.__spec__ else Path(getattr(script, "__file__", module)).stem
    return f"{module}.{function.__name__}"
