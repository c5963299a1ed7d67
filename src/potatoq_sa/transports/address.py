"""A broker's URL, and the names that one app uses there."""

from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from potatoq_sa.model.exceptions import ConfigurationError, OperationalError


class Address(NamedTuple):
    scheme: str
    url: str  # for the client
    name: str  # for people: no password, and no options, which may hold one
    directory: str  # where the app's queues are listed

    @classmethod
    def parse(cls, url: str, app: str) -> Address:
        try:
            parts = urlsplit(url)
            readable = parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
        except ValueError:
            readable = False
        if not readable:
            # Not echoed: in a malformed URL there is no telling which part is the password.
            raise ConfigurationError(
                "The broker's URL can't be read. Write it as redis://:password@host:6379/0 or "
                "amqp://user:password@host:5672/vhost, with any special character percent-encoded."
            )
        options = dict(parse_qsl(parts.query))
        prefix = options.pop("prefix", "potatoq")
        # With a bare colon, the app "a:b" would share the queue "b:c" of the app "a".
        escaped = app.replace("%", "%25").replace(":", "%3A")
        return cls(
            parts.scheme,
            f"{parts.scheme}://{parts.netloc}{parts.path}?{urlencode(options)}".removesuffix("?"),
            f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}",
            f"{prefix}:{escaped}",
        )

    def of(self, queue: str) -> str:
        return f"{self.directory}:{queue}"

    def failure(self, reason: object) -> OperationalError:
        return OperationalError(f"The broker {self.name} failed: {reason}")
