"""A signature is a call that has not been sent yet."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from potatoq_sa.model.call import check_call

if TYPE_CHECKING:
    from potatoq_sa.api.app import Potatoq


class Signature:
    def __init__(
        self,
        app: "Potatoq",
        task: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        immutable: bool = False,
    ) -> None:
        self.app = app
        self.task = task
        self.args = tuple(args)
        self.kwargs = dict(kwargs)
        self.immutable = immutable
        self.options: dict[str, Any] = {}

    def set(self, **options: Any) -> Self:
        check_call(self.options | options)
        self.options |= options
        return self
