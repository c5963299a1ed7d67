"""Runs a coroutine in a context of its own without a task, which costs more than a small job."""

import types
from collections.abc import Coroutine, Generator
from contextvars import Context
from typing import Any


@types.coroutine
def in_fresh_context[T](coroutine: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    run = Context().run
    try:
        awaited = run(coroutine.send, None)
        while True:
            try:
                sent = yield awaited
            except GeneratorExit:
                raise
            except BaseException as error:
                awaited = run(coroutine.throw, error)
            else:
                awaited = run(coroutine.send, sent)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
