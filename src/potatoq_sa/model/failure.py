"""An exception as it is stored: text that any database accepts."""

import sys
import traceback
from contextlib import suppress
from datetime import datetime

import msgspec

from potatoq_sa.model.codec import decode_value, encode_value
from potatoq_sa.model.exceptions import TaskFailedError

_MAX_MESSAGE = 2_000
_MAX_TRACEBACK = 20_000


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    module: str
    type: str
    message: str
    traceback: str = ""
    args: str | None = None
    started_at: datetime | None = None  # the store adds both times
    failed_at: datetime | None = None

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        message, args = "<its text could not be read>", None
        with suppress(BaseException):
            message = str(error)
        with suppress(Exception):
            args = encode_value(list(error.args), "the exception")
        lines = "".join(traceback.format_exception(error))
        return cls(
            storable(type(error).__module__),
            storable(type(error).__qualname__),
            storable(_shortened(message, _MAX_MESSAGE)),
            storable(_shortened(lines, _MAX_TRACEBACK)),
            args if args and len(args) < _MAX_MESSAGE else None,
        )

    @property
    def summary(self) -> str:
        first_line = self.message.strip().partition("\n")[0][:300]
        return f"{self.type}: {first_line}" if first_line else self.type

    def exception(self) -> Exception:
        """An instance of the original class, if its module is loaded. Stored text never causes an import."""
        error = self._rebuilt() or TaskFailedError(f"{self.type}: {self.message}")
        if self.traceback:
            error.add_note(f"In the worker:\n{self.traceback.rstrip()}")
        return error

    def _rebuilt(self) -> Exception | None:
        kind: object = sys.modules.get(self.module)
        for part in self.type.split("."):
            kind = getattr(kind, "__dict__", {}).get(part)
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            return None
        args = decode_value(self.args) if self.args else [self.message]
        # A constructor may not take its own `args` back, so the second try goes round it.
        for build in (lambda: kind(*args), lambda: kind.__new__(kind, *args)):
            with suppress(Exception):
                if storable(_shortened(str(error := build()), _MAX_MESSAGE)) == self.message:  # type: ignore[no-untyped-call]
                    return error
        return None

    def line(self) -> str:
        return msgspec.json.encode(self).decode() + "\n"

    @staticmethod
    def all_in(lines: str | None) -> list[Failure]:
        return msgspec.json.Decoder(Failure).decode_lines(lines or "")


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"
