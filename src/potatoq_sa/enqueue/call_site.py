"""The user's line that called us, kept so that a later warning can point at it."""

import sys
import warnings
from types import FrameType
from typing import Any, NamedTuple

from sqlalchemy.util.concurrency import in_greenlet

_LIBRARIES = ("potatoq_sa", "sqlalchemy")


class CallSite(NamedTuple):
    filename: str
    line: int
    namespace: dict[str, Any]

    @staticmethod
    def here() -> CallSite:
        frame = _first_foreign(sys._getframe())
        if frame is None and in_greenlet():
            # A greenlet has a stack of its own, and the awaiting coroutine is on its parent's.
            frame = _first_foreign(sys.modules["greenlet"].getcurrent().parent.gr_frame)
        frame = frame or sys._getframe(1)
        return CallSite(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)

    def warn(self, message: str) -> None:
        """By Python's default filter, each message is shown once for each site."""
        shown = self.namespace.setdefault("__warningregistry__", {})
        module = self.namespace.get("__name__", "<unknown>")
        warnings.warn_explicit(message, RuntimeWarning, self.filename, self.line, module, shown)


def _first_foreign(frame: FrameType | None) -> FrameType | None:
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame
