"""A step costs the same in a workflow of any size, and callers who wait cost next to nothing."""

import asyncio
import threading
import time

import pytest

from potatoq_sa import chain, chord, group
from potatoq_sa.model.outcomes import Succeeded
from potatoq_sa.store import cancelling, inserting, records, row_locking, settling
from tests.effort import rows_read, statements
from tests.project import count, sql, working
from tests.test_workflows import declare, settled
from tests.test_workflows_repair import claim_ready, succeed
from tests.waiting import wait_until

on_databases = pytest.mark.backends("postgres", "sqlite", "mariadb", "mysql")


@pytest.fixture
def t(app):
    return declare(app)


@pytest.mark.backends("postgres", "sqlite")
@pytest.mark.parametrize("statistics", ["none", "stale", "fresh"])
def test_no_step_reads_the_rest_of_its_workflow(app, t, statistics):
    doomed = (t.echo.s().set(countdown=3600) | t.echo.s()).delay()
    if statistics == "stale":
        sql(app, "ANALYZE")
    wide = chord([t.echo.s(n) for n in range(4000)], t.echo.s()).delay()
    chain(t.echo.s() for _ in range(4000)).delay()
    if statistics == "fresh":
        sql(app, "ANALYZE")
    _, *members, first_step = claim_ready(app, 1)
    for work, *args in [
        *((settling.settle, [(job, Succeeded("1"))]) for job in (*members[:3], first_step)),
        (records.look_up, [wide.id, wide.parent.id]),
        (records.counts, wide.parent.id),
        (cancelling.revoke, doomed.id, False),
    ]:
        assert rows_read(app, work, *args) < 500, (work, args)
    assert (wide.parent.counts(), doomed.state) == ((4000, 3, 0), "REVOKED")


@pytest.mark.backends("postgres")
def test_a_batch_of_members_and_a_step_each_take_five_statements(app, t):
    chord([t.echo.s(n) for n in range(500)], t.echo.s()).delay()
    (t.echo.s() | t.echo.s()).delay()
    _, *members, step = claim_ready(app, 1)
    for batch in (members, [step]):
        with statements(app) as sent:
            succeed(app, *((job, "1") for job in batch))
        assert len(sent) == 5
    assert sql(app, "SELECT max(length(meta) + length(payload)) < 300 FROM potatoq_jobs") == [(True,)]


@on_databases
def test_a_wide_workflow_is_written_released_and_revoked_in_batches(app, t, monkeypatch):
    monkeypatch.setattr(inserting, "_BATCH", 10)
    monkeypatch.setattr(row_locking, "BATCH", 10)
    wide = t.echo.s(100) | group(t.add.s(n) for n in range(35)) | t.echo.s()
    with statements(app) as sent:
        revoked = wide.delay()
    assert sum("INSERT INTO" in statement for statement, _ in sent) == 4
    assert revoked.revoke()
    assert revoked.parent.counts() == (35, 0, 0)
    assert wide.delay().parent.parent.revoke()
    assert (count(app), count(app, "potatoq_history", "state = 'revoked'")) == (0, 2 * 38)
    with working(app):
        assert wide.delay().get(30) == list(range(100, 135))


def test_revoking_a_wide_chord_that_workers_are_draining_leaves_nothing(app, t, monkeypatch):
    monkeypatch.setattr(row_locking, "BATCH", 50)

    @app.task
    async def member():
        await asyncio.sleep(0.02)

    result = chord([member.s() for _ in range(2000)], t.record.s()).delay()
    with working(app, concurrency=8), working(app, concurrency=8):
        wait_until(result.parent.completed_count)
        assert result.revoke()
        settled(app)
    assert (result.state, t.seen, count(app, "potatoq_parts")) == ("REVOKED", [], 0)


@pytest.mark.backends("sqlite")
def test_a_chain_does_not_wait_for_polls_where_nothing_notifies(app, t, monkeypatch):
    monkeypatch.setattr("potatoq_sa.worker.scout._FIRST_POLL", 3600.0)
    app.conf.worker_poll_interval = 3600
    result = chain(t.add.s(1) for _ in range(20)).delay(0)
    with working(app):
        assert result.get(30) == 20


def test_a_groups_counts_take_one_query(app, t):
    result = group(t.echo.s(1), t.fragile.s("boom"), t.echo.s().set(countdown=3600)).delay()
    with working(app):
        wait_until(lambda: result.counts() == (3, 1, 1))
    with statements(app) as sent:
        assert result.counts() == (3, 1, 1)
    assert len(sent) == 1


@on_databases
def test_a_thousand_callers_of_aget_share_their_queries(app, t):
    results = t.echo.delay_many((n,) for n in range(1000))

    async def wait_for_all():
        callers = asyncio.gather(*(result.aget(60) for result in results))
        await asyncio.sleep(0)
        began = time.monotonic()
        with statements(app) as sent:
            await asyncio.sleep(1)
        assert len(sent) < 30 * (time.monotonic() - began)
        assert [thread.name for thread in threading.enumerate()].count("potatoq-results") == 1
        with statements(app) as sent:
            succeed(app, *((job, str(n)) for n, job in enumerate(claim_ready(app, 1))))
            answers = await callers
        assert len(sent) < 100
        return answers

    assert asyncio.run(wait_for_all()) == list(range(1000))


def test_progress_in_a_tight_loop_is_saved_only_now_and_then(app):
    seen = threading.Event()

    @app.task(bind=True)
    def crunch(self):
        for done in range(1, 20_001):
            self.update_state(state="PROGRESS", meta={"done": done})
        seen.wait(60)

    result = crunch.delay()
    with statements(app) as sent, working(app):
        try:
            wait_until(lambda: (result.state, result.info) == ("PROGRESS", {"done": 20_000}))
        finally:
            seen.set()
        assert result.get(30) is None
    assert sum("INSERT" in statement and "potatoq_progress" in statement for statement, _ in sent) < 50
