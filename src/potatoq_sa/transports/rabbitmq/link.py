"""One AMQP connection. Its own thread does all the talking, so heartbeats go on while the program is idle."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import pika

from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.transports.address import Address
from potatoq_sa.transports.seam import CONNECT_SECONDS, REPLY_SECONDS

_THREAD = "potatoq-amqp"

# pika logs several tracebacks for each failure that we report in one line. The program's own use is spared.
for _name in [name for name in logging.root.manager.loggerDict if name.startswith("pika.")]:
    logging.getLogger(_name).addFilter(lambda record: record.threadName != _THREAD)


def parameters_of(address: Address, heartbeat: int | None = None) -> Any:
    parameters = pika.URLParameters(address.url)
    parameters.socket_timeout = CONNECT_SECONDS
    parameters.stack_timeout = parameters.blocked_connection_timeout = REPLY_SECONDS
    if heartbeat:
        parameters.heartbeat = heartbeat
    return parameters


class Link:
    """It connects in the background. Once it has ended it stays so, and a new one takes its place."""

    def __init__(self, address: Address, parameters: Any) -> None:
        self.address = address
        self.ended: str | None = None  # and why
        self.timed_out = False
        self.changed = threading.Condition()
        self.connection = pika.SelectConnection(parameters, self.notify, self._on_end, self._on_end)
        self.loop = self.connection.ioloop
        self._thread = threading.Thread(target=self._run, name=_THREAD, daemon=True)
        self._thread.start()

    def notify(self, *_: object) -> None:
        with self.changed:
            self.changed.notify_all()

    def soon(self, work: Callable[[], object]) -> None:
        """Run it on the link's thread."""
        with self.changed:
            if not self.ended:
                self.loop.add_callback_threadsafe(work)

    def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        with self.changed:
            self.changed.wait_for(lambda: condition() or self.ended, seconds)
        if condition():
            return True
        if self.ended:
            raise self.address.failure(self.ended)
        return False

    def expect(self, condition: Callable[[], object]) -> None:
        if not self.wait(condition, REPLY_SECONDS):
            self.timed_out = True
            self._hang_up(reason := f"no answer in {REPLY_SECONDS:g} s")
            raise self.address.failure(reason)

    def close(self) -> None:
        self._hang_up("the connection was closed")
        self._thread.join(2 * CONNECT_SECONDS)

    def _hang_up(self, reason: str) -> None:
        def say_goodbye() -> None:
            self.loop.call_later(CONNECT_SECONDS, self.loop.stop)
            self.connection.close()

        self.soon(say_goodbye)
        self._end(reason)

    def _run(self) -> None:
        try:
            self.loop.start()
        except Exception as error:
            self._end(repr(error))
        self.loop.close()

    def _on_end(self, _: object, error: BaseException) -> None:
        self._end(repr(error))
        self.loop.stop()

    def _end(self, reason: str) -> None:
        with self.changed:
            self.ended = self.ended or reason
            self.changed.notify_all()


class Channel:
    """A channel that any thread but the link's own can put questions to."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.ended: Exception | None = None
        opened: list[Any] = []

        def begin() -> None:
            self.raw = link.connection.channel(on_open_callback=partial(self._hear, opened))
            self.raw.add_on_close_callback(self._on_end)

        link.expect(lambda: link.connection.is_open)
        link.soon(begin)
        self.expect(lambda: opened)

    def tell(self, work: Callable[[], object]) -> None:
        self.link.soon(lambda: self.raw.is_open and work())

    def ask(self, method: str, *args: Any, **options: Any) -> Any:
        replies: list[Any] = []
        hear = partial(self._hear, replies)
        self.tell(lambda: getattr(self.raw, method)(*args, **options, callback=hear))
        self.expect(lambda: replies)
        return replies[0].method

    def expect(self, condition: Callable[[], object]) -> None:
        self.link.expect(lambda: condition() or self.ended)
        if not condition():
            raise self.failure(repr(self.ended))

    def failure(self, reason: str) -> OperationalError:
        return self.link.address.failure(reason)

    def close(self) -> None:
        self.tell(self.raw.close)

    def _hear(self, replies: list[Any], reply: object) -> None:
        replies.append(reply)
        self.link.notify()

    def _on_end(self, _: object, error: Exception) -> None:
        self.ended = error
        self.link.notify()
