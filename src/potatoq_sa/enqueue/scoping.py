"""Making a session the one that its scoped session, such as Flask's `db.session`, stands for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from potatoq_sa.enqueue import sources


@contextmanager
def in_its_scopes(session: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for scope in sources.scopes:
            if type(session) is not getattr(scope.session_factory, "class_", scope.session_factory):
                continue
            registry = scope.registry
            with suppress(RuntimeError, LookupError):  # the scope is a request's, and there is none
                earlier = registry() if registry.has() else None
                registry.set(session)
                stack.callback(registry.clear if earlier is None else partial(registry.set, earlier))
        yield
