"""Finds out where the work is: by LISTEN where the database has it, and by polling in any case."""

import time
from collections.abc import Callable

import anyio

from potatoq_sa.store import claiming
from potatoq_sa.worker.calls import Bell, Calls
from potatoq_sa.worker.streams import Streams

_FIRST_POLL = 0.004
_RELISTEN = 300.0
_SURVEY_SHARE = 0.1  # of the time, at most
_SLOW_SURVEY = 0.2


class Scout:
    def __init__(
        self,
        app: str,
        calls: Calls,
        streams: Streams,
        interval: float,
        on_news: Callable[[], None],
        *,
        brokered: bool,
    ) -> None:
        self.surveys = 0
        self.polled_at = 0.0
        self._app = app
        self._brokered = brokered
        self._calls = calls
        self._streams = streams
        self._interval = interval
        self.on_news = on_news
        self._bell = Bell()
        self._pause = _FIRST_POLL
        self._poll_at = 0.0
        self._survey_at = 0.0
        self._last_cost = 0.0
        self._listening = False
        self._alarms = self._alarms_answered = 0  # notices that something may have been paused

    def stir(self) -> None:
        """After any activity, poll again soon and then less often: most commits of a burst don't notify."""
        self._pause = _FIRST_POLL
        if (soon := time.monotonic() + _FIRST_POLL) < self._poll_at:
            self._poll_at = soon
            self._bell.ring()

    def expect_steps(self) -> None:
        """This process may have released a workflow's next step. Where no notice says so, try a claim."""
        if not self._listening:
            self._streams.expect_all()

    def stay_alert(self) -> None:
        """While jobs are being claimed, a pause must take hold promptly even if its notice is missed."""
        if (soon := time.monotonic() + 0.4) < self._poll_at:
            self._poll_at = soon
            self._bell.ring()

    async def poll(self) -> None:
        """A survey reads each stream from its very start, which takes long while a transaction elsewhere
        keeps old rows from being vacuumed. So it is rationed, and in between the cursors are tried."""
        while (wait := self._next_poll() - time.monotonic()) > 0:
            await self._bell.wait(wait)
        started = time.monotonic()
        whole = started >= self._survey_at
        self._pause = min(2 * self._pause, self._interval)
        self._poll_at = started + self._pause
        alarms = self._alarms
        unsure = alarms > self._alarms_answered or self._brokered or not self._listening
        maybe_paused = unsure or bool(self._streams.paused)
        survey = await self._calls.autocommit(claiming.survey, self._app, whole, maybe_paused)
        self._alarms_answered = alarms
        self._streams.paused, self.polled_at = survey.paused, started
        if survey.heads is None:
            self._streams.expect_all()
        else:
            cost = time.monotonic() - started
            # The lesser of two, so that one stall of this process doesn't pass for a slow query.
            self._survey_at = started + min(min(cost, self._last_cost) / _SURVEY_SHARE, 60.0)
            self._last_cost = cost
            self._streams.learn(survey.heads)
            self.surveys += 1
        self.on_news()

    def _next_poll(self) -> float:
        worth_waiting = self._survey_at - self._poll_at < _SLOW_SURVEY
        return max(self._poll_at, self._survey_at) if worth_waiting else self._poll_at

    async def listen(self) -> None:
        listener = await self._calls.on_thread(self._calls.database.listen)
        if listener is None:
            await anyio.sleep_forever()
            return
        try:
            self._listening = True
            self._alarms += 1
            self.stir()
            # A half-open connection is silent for ever, so none is trusted for long.
            with anyio.move_on_after(_RELISTEN):
                while True:
                    await anyio.wait_readable(listener.fileno())
                    for stream in listener.read():
                        if stream is None:
                            self._alarms += 1
                            self._streams.unblock_keyed()
                        elif lead := self._streams.lead(stream):
                            lead.expect(0.0)
                    self.stir()
                    self.on_news()
        finally:
            self._listening = False
            listener.close()
