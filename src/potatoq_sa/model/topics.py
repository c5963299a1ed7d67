"""Topics are words with dots between them. In a pattern, `*` is any one word and `#` any number of words."""

from potatoq_sa.model import values
from potatoq_sa.model.exceptions import ConfigurationError

_WILDCARDS = ("*", "#")


def check_topic(topic: object) -> str:
    text = values.label("The topic", topic)
    if "" in text.split(".") or any(wildcard in text for wildcard in _WILDCARDS):
        raise ConfigurationError(
            f"The topic {text!r} must be words with dots between them, like 'order.paid'. "
            "Only subscribe= takes * and #."
        )
    return text


def check_pattern(task: str, pattern: str) -> None:
    for word in pattern.split("."):
        if not word or (word not in _WILDCARDS and any(wildcard in word for wildcard in _WILDCARDS)):
            raise ConfigurationError(
                f"{task}: subscribe={pattern!r} would match no topic. Write words with dots between them, "
                "with * or # only as a whole word, like 'order.*'."
            )


def matches(pattern: str, topic: str) -> bool:
    words = topic.split(".")
    reached = {0}  # how many words the pattern so far may have used up
    for part in pattern.split("."):
        if part == "#":
            reached = set(range(min(reached), len(words) + 1))
        else:
            reached = {used + 1 for used in reached if used < len(words) and part in ("*", words[used])}
        if not reached:
            return False
    return len(words) in reached
