"""How large a payload may be, and how the parts of the codec say no."""

from typing import NamedTuple


class Refusal(Exception):
    """Why a value can't pass, worded to follow its name. The caller knows the name and the error type."""

    path = ""

    def inside(self, step: str) -> Refusal:
        self.path = step + self.path
        return self

    def about(self, subject: str) -> str:
        return f"{subject} at {self.path} {self}" if self.path else f"{subject} {self}"


class Bounds(NamedTuple):
    max_bytes: int = 8 * 1024 * 1024
    max_depth: int = 100

    def too_large(self) -> Refusal:
        return Refusal(
            f"makes the payload larger than {self.max_bytes:,} bytes. "
            "Store the data elsewhere and pass its key, or raise max_payload_bytes."
        )

    def too_deep(self) -> Refusal:
        return Refusal(
            f"contains itself, or is nested too deeply: max_payload_depth is {self.max_depth}. Flatten it."
        )


DEFAULT_BOUNDS = Bounds()
