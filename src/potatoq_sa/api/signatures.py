"""Signatures, which are calls that have not been sent yet, and the workflows that are made of them."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, cast

from potatoq_sa.api.assembly import Assembly, Spot
from potatoq_sa.api.group_result import GroupResult
from potatoq_sa.api.plan import Plan
from potatoq_sa.api.result import AsyncResult
from potatoq_sa.model.call import check_call
from potatoq_sa.model.exceptions import ConfigurationError
lazy from potatoq_sa.api.task import Task

Args = Sequence[Any] | None
Kwargs = Mapping[str, Any] | None


class Workflow:
    """A signature, chain, group or chord. Sending it doesn't change it, so it can be sent again."""

    # Each is replaced and never changed in place, so copies and a million members can share them.
    options: dict[str, Any] = {}  # noqa: RUF012
    links: tuple[Workflow, ...] = ()
    errbacks: tuple[Workflow, ...] = ()

    tasks: Sequence[Workflow] = ()
    is_group = False
    is_empty = False

    @property
    def likeness(self) -> object:
        """Equal for signatures that differ only in their arguments. None if it must be placed by itself."""
        return None

    def signatures(self) -> Iterator[Signature]:
        for part in (*self.tasks, *self.links):
            yield from part.signatures()

    def place(self, assembly: Assembly, spot: Spot) -> AsyncResult:
        raise NotImplementedError

    def __or__(self, other: Workflow) -> chain:
        return chain(self, other) if isinstance(other, Workflow) else NotImplemented

    def set(self, *, link: Steps | None = None, link_error: Steps | None = None, **options: Any) -> Self:
        """Take the options of `apply_async`."""
        check_call(self.options | options)
        self.options = self.options | {name: value for name, value in options.items() if value is not None}
        return self.link(link or ()).link_error(link_error or ())

    def link(self, callback: Steps) -> Self:
        """Run `callback` with the result, once this has succeeded."""
        self.links += tuple(_listed("link", [callback]))
        return self

    def link_error(self, errback: Steps) -> Self:
        """Run `errback` once, when the first job of this dies."""
        self.errbacks += tuple(_listed("link_error", [errback]))
        return self

    on_error = link_error

    def clone(self) -> Self:
        return copy.copy(self)

    def delay(self, /, *args: Any, **kwargs: Any) -> AsyncResult:
        return self.apply_async(args, kwargs)

    async def adelay(self, /, *args: Any, **kwargs: Any) -> AsyncResult:
        return await self.aapply_async(args, kwargs)

    def apply_async(
        self, args: Args = None, kwargs: Kwargs = None, *, using: Any = None, **options: Any
    ) -> AsyncResult:
        """Enqueue every step, all or none. `args` go before the first step's own."""
        return Assembly.of(self.clone().set(**options), args, kwargs).send(using)

    async def aapply_async(
        self, args: Args = None, kwargs: Kwargs = None, *, using: Any = None, **options: Any
    ) -> AsyncResult:
        return await Assembly.of(self.clone().set(**options), args, kwargs).asend(using)


Steps = Workflow | Iterable[Workflow]


def _listed(taker: str, given: Sequence[Any]) -> list[Workflow]:
    """From several workflows, or from one iterable of them."""
    steps = list(given[0] if len(given) == 1 and isinstance(given[0], Iterable) else given)
    for step in steps:
        if not isinstance(step, Workflow):
            raise ConfigurationError(
                f"{taker} takes signatures, and was given a {type(step).__name__}. Write task.s(...)."
            )
    return steps


class Signature(Workflow):
    def __init__(
        self, task: Task[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], immutable: bool = False
    ) -> None:
        self.type = task
        self.task = task.name
        self.args = args
        self.kwargs = kwargs
        self.immutable = immutable

    def __repr__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        return f"{self.task}({', '.join(arguments)})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run it here and now, as a plain function."""
        args, kwargs = self.arguments(args, kwargs)
        return self.type(*args, **kwargs)

    @property
    def plan(self) -> Plan:
        return self.type.plan

    @property
    def likeness(self) -> object:
        return None if self.options or self.links or self.errbacks else (self.type, self.immutable)

    def signatures(self) -> Iterator[Signature]:
        yield self

    def arguments(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.immutable or not (args or kwargs):
            return self.args, self.kwargs
        return args + self.args, {**self.kwargs, **kwargs}

    def set(self, *, immutable: bool | None = None, **options: Any) -> Self:
        self.immutable = self.immutable if immutable is None else immutable
        return super().set(**options)

    def place(self, assembly: Assembly, spot: Spot) -> AsyncResult:
        return assembly.call(self, spot)


class chain(Workflow):
    """Steps that run one after another. Each gets the result of the one before as its first argument."""

    def __init__(self, *steps: Steps) -> None:
        self.tasks: list[Workflow] = []
        for step in _listed("chain", steps):
            plain = not (step.options or step.links or step.errbacks)
            self.tasks += step.tasks if type(step) is chain and plain else [step]
        self.is_empty = all(step.is_empty for step in self.tasks)

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.tasks))

    def __call__(self, /, *args: Any, **kwargs: Any) -> AsyncResult:
        return self.apply_async(args, kwargs)

    def place(self, assembly: Assembly, spot: Spot) -> AsyncResult:
        if not self.tasks:
            raise ConfigurationError("This chain has no steps, and so no result. Give it at least one.")
        return assembly.chain(self.tasks, spot)


class group(Workflow):
    """Members that run side by side. Its result is the list of theirs, in order."""

    is_group = True

    def __init__(self, *members: Steps) -> None:
        self.tasks: list[Workflow] = []
        for member in _listed("group", members):
            if isinstance(member, group):
                self.tasks += member._as_members()
            elif member.is_empty:
                raise ConfigurationError("A member of this group is a chain with no tasks. Leave it out.")
            else:
                self.tasks.append(member)
        self.is_empty = not self.tasks

    def _as_members(self) -> list[Workflow]:
        """As in Celery, a group directly inside another is merged into it."""
        if self.links or self.errbacks or "task_id" in self.options:
            raise ConfigurationError(
                "A group inside a group is merged into it, so it can't have a link or an id of its own. "
                "Wrap it in chain() to keep it apart."
            )
        if not self.options:
            return self.tasks
        return [member.clone().set(**self.options | member.options) for member in self.tasks]

    def __repr__(self) -> str:
        return f"group({self.tasks!r})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> GroupResult:
        return self.apply_async(args, kwargs)

    def delay(self, /, *args: Any, **kwargs: Any) -> GroupResult:
        return self.apply_async(args, kwargs)

    def apply_async(self, args: Args = None, kwargs: Kwargs = None, **options: Any) -> GroupResult:
        return cast(GroupResult, super().apply_async(args, kwargs, **options))

    def place(self, assembly: Assembly, spot: Spot) -> AsyncResult:
        return assembly.group(self.tasks, spot)


class chord(Workflow):
    """A group, and then a body that gets the list of its results."""

    def __init__(self, header: Steps, body: Workflow | None = None) -> None:
        self.header = header if isinstance(header, group) else group(header)
        self.body = None if body is None else _listed("chord", [[body]])[0]

    def signatures(self) -> Iterator[Signature]:
        return chain(self.header, self.body or chain()).signatures()

    def __repr__(self) -> str:
        return f"chord({self.header!r}, {self.body!r})"

    def __call__(self, body: Workflow | None = None, **options: Any) -> AsyncResult:
        whole = self.clone()
        whole.body = self.body if body is None else _listed("chord", [[body]])[0]
        return whole.apply_async(**options)

    def place(self, assembly: Assembly, spot: Spot) -> AsyncResult:
        if self.body is None:
            raise ConfigurationError("This chord has no body. Write chord(header, body).")
        if self.header.is_empty and self.body.is_empty:
            raise ConfigurationError("This chord has no tasks in its header or its body. Give it a body.")
        return assembly.chain([self.header, self.body], spot)
