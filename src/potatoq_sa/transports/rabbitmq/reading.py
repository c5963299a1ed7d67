"""Receiving. RabbitMQ pushes, so each queue's window grows with demand, and what isn't taken goes back."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.transports.address import Address
from potatoq_sa.transports.rabbitmq import queues as catalogue
from potatoq_sa.transports.rabbitmq.link import Channel, Link, parameters_of
from potatoq_sa.transports.seam import Delivery

_PERIOD = 0.3  # messages go back once they have waited for one of these,
_PERIODS_TO_CLEAR = 8  # unless the line is moving fast enough to clear in this many
_ON_ITS_WAY = 0.25
_JUST_SENT = 0.005
_MAX_PREFETCH = 2**16 - 1


class Line(Channel):
    """The messages of one queue. With a channel to themselves, one frame acknowledges many."""

    def __init__(self, link: Link, queue: str, *, probe: bool) -> None:
        """With `probe` it subscribes at once, so that a broker that refuses to deliver says why."""
        if catalogue.look_up(link, queue) is None:
            catalogue.declare(link.address, queue)
        super().__init__(link)
        self._queue = queue
        self._retired = False
        self._window = 0
        self._taken_lately = 0
        self._arrived: deque[Delivery] = deque()
        self._in_hand: set[int] = set()
        self.tell(lambda: self.raw.add_on_cancel_callback(self.retire))  # the queue was deleted
        self.tell(partial(self._watch, 0))
        if probe:
            self._widen(1)

    @property
    def usable(self) -> bool:
        return not (self._retired or self.ended)

    @property
    def refused(self) -> bool:
        return bool(self.ended) and not self._retired

    @property
    def stocked(self) -> bool:
        """A full window hides whatever else the queue has."""
        return bool(self._arrived) or len(self._in_hand) >= self._window

    def take(self, most: int) -> list[Delivery]:
        ready = 0 if self._arrived else catalogue.count_ready(self, self._queue)
        if (needed := len(self._in_hand) + most) > self._window:
            self._widen(min(max(needed - self._window, self._window // 4), _MAX_PREFETCH))
        # An empty answer would let jobs of a lower priority overtake these.
        self.link.wait(lambda: self._arrived, _ON_ITS_WAY if ready else _JUST_SENT)
        with self.link.changed:
            count = min(most, len(self._arrived)) if self.usable else 0
            taken = [self._arrived.popleft() for _ in range(count)]
            self._taken_lately += count
            self._in_hand.update([tag[1] for tag, _, _ in taken])
        return taken

    def acknowledge(self, numbers: Sequence[int]) -> None:
        """Runs on the link's thread."""
        with self.link.changed:
            self._in_hand.difference_update(numbers)
            oldest_held = min(self._in_hand, default=max(numbers) + 1)
        if below := [number for number in numbers if number < oldest_held]:
            self.raw.basic_ack(max(below), multiple=True)
        for number in numbers:
            if number > oldest_held:
                self.raw.basic_ack(number)

    def _widen(self, more: int) -> None:
        """A consumer's prefetch is fixed, and replacing one would return what is on its way. So add one."""
        self._window += more
        self.ask("basic_qos", prefetch_count=more)
        self.ask("basic_consume", catalogue.fitted(self.link.address.of(self._queue)), self._on_message)

    def _on_message(self, _: object, method: Any, __: object, body: bytes) -> None:
        self._arrived.append(((self, method.delivery_tag), body, method.redelivered))
        if len(self._arrived) == 1:
            self.link.notify()

    def _watch(self, old: int) -> None:
        """No message may wait here, behind slow jobs or a pause, while another worker could run it."""
        if not self.raw.is_open:
            return
        with self.link.changed:
            if self._retired and not self._in_hand:
                self.raw.close()
                return
            moving = self._taken_lately * _PERIODS_TO_CLEAR >= len(self._arrived)
            if self._retired or (not moving and self._arrived[0][0][1] <= old):
                self.retire()
            self._taken_lately = 0
            newest = self._arrived[-1][0][1] if self._arrived else 0
        self.link.loop.call_later(_PERIOD, partial(self._watch, newest))

    def retire(self, _: object = None) -> None:
        """On the link's thread. The channel stays open, or the messages in hand would go back too."""
        with self.link.changed:
            self._retired = True
            for consumer in self.raw.consumer_tags:
                self.raw.basic_cancel(consumer)
            while self._arrived:
                self.raw.basic_reject(self._arrived.popleft()[0][1])
            self.link.notify()


class Directory(Channel):
    def __init__(self, link: Link, on_declared: Callable[[str], None]) -> None:
        super().__init__(link)
        self._on_declared = on_declared
        self.names: frozenset[str] = frozenset()
        name = catalogue.declare_directory(self)
        self.tell(lambda: self.raw.add_on_cancel_callback(lambda _: self.close()))  # it was deleted
        self.ask("basic_qos", prefetch_count=1000)
        self.ask("basic_consume", name, self._on_name, arguments={"x-stream-offset": "first"})
        link.wait(lambda: self.names, _ON_ITS_WAY)

    def _on_name(self, _: object, method: Any, __: object, body: bytes) -> None:
        self.names |= {name := body.decode(errors="replace")}
        self._on_declared(name)
        self.raw.basic_ack(method.delivery_tag)
        self.link.notify()


class Reader:
    def __init__(self, address: Address, lost_after: float) -> None:
        self._address = address
        # RabbitMQ gives up on a connection after two to three silent heartbeat periods.
        self._parameters = parameters_of(address, heartbeat=min(max(int(lost_after / 3), 1), 3600))
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._directory: Directory | None = None
        self._names: frozenset[str] = frozenset()  # they outlive a directory that is deleted
        self._lines: dict[str, Line] = {}

    def queues(self) -> Collection[str]:
        link = self._connected()
        if self._directory is None or self._directory.ended:
            self._directory = Directory(link, self._renew)
        self._names |= self._directory.names
        return self._names

    def wait(self, queues: Collection[str], seconds: float) -> Collection[str]:
        link = self._connected()
        self.queues()  # to hear of those that are declared again
        for queue in queues:
            if (old := self._lines.get(queue)) is None or not old.usable:
                self._lines[queue] = Line(link, queue, probe=bool(old and old.refused))
        lines = {queue: self._lines[queue] for queue in queues}
        link.wait(lambda: any(line.stocked or not line.usable for line in lines.values()), seconds)
        return [queue for queue, line in lines.items() if line.stocked]

    def receive(self, queue: str, most: int) -> list[Delivery]:
        line = self._lines.get(queue)
        try:
            return line.take(most) if line and line.usable else []
        except OperationalError:
            return []  # the next `wait` opens another line, or says why it can't

    def acknowledge(self, queue: str, tags: Sequence[tuple[Line, int]]) -> None:
        """The messages of a channel that has closed have gone back already."""
        by_line = defaultdict(list)
        for line, number in tags:
            by_line[line].append(number)
        for line, numbers in by_line.items():
            line.tell(partial(line.acknowledge, numbers))

    def has_backlog(self, queues: Collection[str]) -> bool:
        return any(catalogue.look_up(self._connected(), queue) for queue in queues)

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _renew(self, queue: str) -> None:
        """If a deleted queue returns at once, RabbitMQ keeps its consumers, but passes nothing on to them."""
        if line := self._lines.get(queue):
            line.tell(line.retire)

    def _connected(self) -> Link:
        with self._lock:
            if self._link is None or self._link.ended:
                self._link, self._directory, self._lines = Link(self._address, self._parameters), None, {}
            return self._link
