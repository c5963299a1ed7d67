"""Schedules. Most tests call a scheduler's passes themselves, and move stored ticks into the past."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace
from sqlalchemy import text
from sqlalchemy.orm import Session

from potatoq_sa import Potatoq, crontab
from potatoq_sa.model.exceptions import ConfigurationError, OperationalError
from potatoq_sa.model.job import Meta
from potatoq_sa.model.schedule import Change
from potatoq_sa.store import schedule_changes, schedules, tables
from potatoq_sa.worker.beat import Beat
from tests.effort import rows_read, statements
from tests.project import count, sql, working
from tests.waiting import wait_until

HOUR = timedelta(hours=1)
on_databases = pytest.mark.backends("postgres", "sqlite", "mariadb", "mysql")


@pytest.fixture
def report(app):
    return app.task(lambda tenant=0: tenant, name="report")


@pytest.fixture
def release(app, settings):
    """Starts the scheduler of another container, whose code has this schedule or none."""
    apps = []

    def start(schedule=None, **entry):
        apps.append(other := Potatoq("shop", **settings))
        other.task(lambda tenant=0: tenant, name="report")
        if schedule:
            other.conf.beat_schedule = {"nightly": {"task": "report", "schedule": schedule, **entry}}
        return started(other)

    yield start
    for other in apps:
        other.close()


@pytest.fixture
def engine(app):
    engine = app.database.dialect.application_engine(app.database.url, asynchronous=False)
    yield engine
    engine.dispose()


def started(app):
    beat = Beat(app)
    beat.declare()
    return beat


def catch_up(beat):
    while beat.fire() == 0:
        pass


def let_pass(app, span, name="nightly"):
    def earlier(moment):
        return moment and moment - span

    def move(connection):
        before = schedules.named(connection, app.name, [name])
        entry, lease = before[name], before[name].lease
        moved = {field: earlier(getattr(entry, field)) for field in ("wake_at", "owed", "last_tick")}
        lease = lease and replace(lease, renewed_at=earlier(lease.renewed_at), until=earlier(lease.until))
        schedules.save(connection, app.name, before, {name: replace(entry, lease=lease, **moved)})

    app.database.transaction(move)


def ticks(app, table="potatoq_jobs"):
    return sorted(Meta.load(meta).scheduled_at for (meta,) in sql(app, f"SELECT meta FROM {table}"))


def test_a_worker_fires_declared_schedules_and_each_job_sees_its_tick(app):
    seen = {}

    @app.periodic(0.1, name="decorated", args=["decorated"], bind=True)
    def tick(self, label):
        seen.setdefault(label, []).append((self.request.scheduled_at, self.request.queue))

    entry = {"task": tick.name, "schedule": timedelta(seconds=0.1), "kwargs": {"label": "configured"}}
    app.conf.beat_schedule = {"configured": {**entry, "options": {"queue": "reports"}}}
    with working(app):
        app.schedules.set("set", tick.s("set"), 0.1)
        wait_until(lambda: len(seen) == 3 and all(len(runs) >= 2 for runs in list(seen.values())))
    for label, ((first, queue), (second, _), *_) in seen.items():
        assert second > first
        assert (second - first) % timedelta(seconds=0.1) == timedelta(0)
        assert queue == ("reports" if label == "configured" else "default")
    listed = [(each.name, each.declared) for each in app.schedules.list()]
    assert listed == [("configured", True), ("decorated", True), ("set", False)]


@on_databases
@pytest.mark.parametrize(("policy", "hours"), [("latest", [2]), ("all", [0, 1, 2]), ("none", [])])
def test_catch_up_chooses_the_missed_ticks_that_fire(app, release, policy, hours):
    release(HOUR, catch_up=policy, overlap=True)
    assert ticks(app) == []
    let_pass(app, 3.5 * HOUR)
    first = app.schedules.get("nightly").next_tick
    catch_up(release(HOUR, catch_up=policy, overlap=True))
    assert ticks(app) == [first + each * HOUR for each in hours]
    assert app.schedules.get("nightly").next_tick == first + 3 * HOUR


@on_databases
def test_a_punctual_tick_fires_without_catch_up(app, release):
    beat = release(HOUR, catch_up="none")
    let_pass(app, HOUR)
    catch_up(beat)
    assert count(app) == 1


@on_databases
def test_missed_ticks_take_turns_unless_they_may_overlap(app, report):
    app.schedules.set("nightly", report.s(), HOUR, catch_up="all")
    let_pass(app, 3.5 * HOUR)
    first = app.schedules.get("nightly").next_tick
    catch_up(started(app))
    assert ticks(app) == [first]
    with working(app):
        wait_until(lambda: count(app, "potatoq_history", "state = 'succeeded'") == 3)
    assert ticks(app, "potatoq_history") == [first, first + HOUR, first + 2 * HOUR]


@on_databases
def test_a_tick_is_recorded_as_skipped_while_the_last_run_is_unfinished(app, release):
    beat = release(HOUR)
    for _ in range(2):
        let_pass(app, HOUR)
        catch_up(beat)
    assert count(app) == 1
    assert sql(app, "SELECT state, task, queue FROM potatoq_history") == [("skipped", "report", "default")]
    assert ticks(app, "potatoq_history") == [app.schedules.get("nightly").last_tick]
    sql(app, "UPDATE potatoq_jobs SET state = 'dead'")
    let_pass(app, HOUR)
    catch_up(beat)
    assert count(app, where="state = 'ready'") == 1


@on_databases
def test_a_weekly_schedule_fires_weekly_though_workers_restart_daily(app, release):
    release(timedelta(weeks=1), overlap=True)
    fired = []
    for _ in range(14):
        let_pass(app, timedelta(days=1))
        release(timedelta(weeks=1), overlap=True)
        fired.append(count(app))
    assert fired == [0] * 6 + [1] * 7 + [2]


@on_databases
def test_the_new_definition_wins_a_deploy_and_the_old_returns_with_a_rollback(app, release):
    old = release(0.05, args=[1], overlap=True)
    release(2 * HOUR, args=[2])
    sql(app, "DELETE FROM potatoq_jobs")
    deployed = app.schedules.get("nightly")
    assert deployed.schedule == "every 2 hours"
    for restarted in [(0.05, {"args": [1], "overlap": True}), (2 * HOUR, {"args": [2]})] * 2:
        release(restarted[0], **restarted[1])
        catch_up(old)
        assert (app.schedules.get("nightly"), count(app)) == (deployed, 0)

    let_pass(app, 2 * HOUR)
    new = release(2 * HOUR, args=[2])
    catch_up(old), catch_up(new)
    assert sql(app, "SELECT payload FROM potatoq_jobs") == [('{"args":[2]}',)]

    let_pass(app, timedelta(minutes=1))  # the new release has gone
    release(0.05, args=[1], overlap=True)
    assert app.schedules.get("nightly").schedule == "every 0.05 seconds"
    assert count(app) == 2


@on_databases
def test_changing_only_the_arguments_keeps_the_next_tick(app, release):
    release(HOUR, args=[1])
    before = app.schedules.get("nightly")
    release(HOUR, args=[2])
    assert app.schedules.get("nightly") == before


@on_databases
def test_a_schedule_stops_once_no_scheduler_declares_it(app, release):
    release(HOUR)
    without = release()
    assert app.schedules.get("nightly")
    let_pass(app, 1.5 * HOUR)
    catch_up(without)
    release()
    assert (app.schedules.list(), count(app)) == ([], 0)
    release(HOUR)  # its scheduler was only down
    assert count(app) == 1
    let_pass(app, timedelta(days=8))
    release()
    assert count(app, "potatoq_schedules") == 0


@on_databases
def test_a_pause_outlasts_restarts_and_its_ticks_never_fire(app, release, report):
    release(HOUR)
    let_pass(app, 1.5 * HOUR)
    app.schedules.pause("nightly")
    release(2 * HOUR)
    paused = app.schedules.get("nightly")
    assert (paused.paused, paused.next_tick) == (True, None)
    app.schedules.resume("nightly")
    catch_up(release(2 * HOUR))
    assert count(app) == 0
    assert app.schedules.get("nightly").next_tick > datetime.now(UTC) + HOUR


def test_run_time_schedules_can_be_set_listed_run_and_removed(app, report):
    app.conf.timezone = "Asia/Tokyo"
    for tenant in (3, 1, 2):
        app.schedules.set(f"tenant'{tenant}", report.s(tenant), crontab(minute=30, hour=2))
    app.schedules.set("tenant'2", report.s(2), "0 4 * * *", timezone="Europe/Berlin")
    first, second = app.schedules.list(limit=2)
    assert [each.name for each in app.schedules.list(after=second.name)] == ["tenant'3"]
    assert f"{first.next_tick.astimezone(ZoneInfo('Asia/Tokyo')):%H:%M}" == "02:30"
    assert f"{second.next_tick.astimezone(ZoneInfo(second.timezone)):%H:%M %Z}" in ("04:00 CET", "04:00 CEST")

    result = app.schedules.run_now("tenant'1")
    assert app.schedules.get("tenant'1") == first._replace(last_job=result.id)
    app.schedules.remove("tenant'1")
    assert app.schedules.get("tenant'1") is None
    with working(app, beat=False):
        assert result.get(timeout=30) == 1
    for change in (app.schedules.pause, app.schedules.resume, app.schedules.run_now):
        with pytest.raises(ConfigurationError, match="There is no schedule"):
            change("tenant'1")


@on_databases
def test_changes_follow_the_callers_transaction(app, report, engine):
    app.schedules.set("old", report.s(), HOUR)
    before = app.schedules.list()
    for ending in ("rollback", "commit"):
        assert app.schedules.list() == before
        with Session(engine) as session:
            session.execute(text("UPDATE potatoq_version SET step = step"))
            app.schedules.remove("old", using=session)
            app.schedules.set("new", report.s(), HOUR, using=session)
            app.schedules.pause("new", using=session)
            assert app.schedules.list() == before
            getattr(session, ending)()
    after = app.schedules.list()
    assert [(each.name, each.paused) for each in after] == [("new", True)]
    catch_up(started(app))
    assert (app.schedules.list(), count(app, "potatoq_schedules")) == (after, 1)


@pytest.mark.backends("postgres", "mariadb", "mysql")
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_changes_never_block_or_abort_their_callers_or_the_scheduler(app, report, engine, isolation):
    app.schedules.set("nightly", report.s(), HOUR)
    engine = engine.execution_options(isolation_level=isolation)
    with engine.begin() as one, engine.begin() as two:
        for connection, name in [(one, "a"), (two, "nightly"), (one, "nightly"), (two, "a")]:
            app.schedules.set(name, report.s(), 2 * HOUR, using=connection)
        let_pass(app, HOUR)
        catch_up(started(app))
        assert count(app) == 1
        app.schedules.pause("nightly", using=one)
    assert [(each.name, each.paused) for each in app.schedules.list()] == [("a", False), ("nightly", True)]


@on_databases
def test_many_due_at_once_fire_once_each_and_then_a_pass_is_one_query(app, report, engine):
    with engine.begin() as connection:
        for tenant in range(1200):
            app.schedules.set(f"tenant {tenant}", report.s(tenant), HOUR, using=connection)
    beats = [started(app) for _ in range(3)]
    due = datetime.now(UTC) - timedelta(seconds=1)
    app.database.transaction(lambda c: c.execute(tables.schedules.update().values(next_tick=due)))
    with ThreadPoolExecutor() as threads:
        list(threads.map(catch_up, beats))
    assert sql(app, "SELECT count(*), count(DISTINCT payload) FROM potatoq_jobs") == [(1200, 1200)]
    with statements(app) as sent:
        assert beats[0].fire() > 0
    assert len(sent) == 1


@pytest.mark.backends("postgres", "sqlite")
@pytest.mark.parametrize("statistics", ["none", "stale", "fresh"])
def test_a_pass_reads_only_the_schedules_that_are_due(app, report, statistics):
    app.schedules.set("nightly", report.s(), HOUR)
    if statistics == "stale":
        sql(app, "ANALYZE")
    beat = started(app)
    for _ in range(3):  # so that its statements are prepared while the table is small
        let_pass(app, HOUR)
        catch_up(beat)
    (entry,) = app.database.autocommit(schedules.named, "shop", ["nightly"]).values()
    copies = {f"tenant {n}": replace(entry, name=f"tenant {n}") for n in range(5000)}
    app.database.transaction(schedules.save, "shop", {}, copies)
    if statistics == "fresh":
        sql(app, "ANALYZE")
    assert rows_read(app, schedules.seconds_until_due, "shop", ()) < 20
    let_pass(app, HOUR, "tenant 7")
    assert rows_read(app, beat._fire_due) < 500
    assert count(app, "potatoq_history") == 3
    pause = Change("pause", "tenant 8")
    assert rows_read(app, schedule_changes.apply_now, "shop", pause) < 500


@on_databases
def test_a_pass_that_read_a_stale_tick_writes_nothing(app, release):
    beat = release(HOUR)
    let_pass(app, HOUR)
    stale = app.database.autocommit(schedules.named, "shop", ["nightly"])
    catch_up(beat)
    with pytest.raises(OperationalError, match="Another writer"):
        app.database.transaction(schedules.save, "shop", stale, {"nightly": stale["nightly"].aimed_at(None)})
    assert app.schedules.get("nightly").next_tick


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_another_scheduler_takes_over_from_one_frozen_with_the_lock(app, report, release):
    frozen, thawed = threading.Event(), threading.Event()
    app.schedules.set("nightly", report.s(), HOUR, overlap=True)
    stuck, other = started(app), release()
    app.on_enqueue(lambda _: (frozen.set(), thawed.wait(60)))
    let_pass(app, HOUR)
    with ThreadPoolExecutor() as threads:
        late = threads.submit(stuck.fire)
        assert frozen.wait(30)
        try:
            wait_until(lambda: other.fire() is not None and count(app))
        finally:
            thawed.set()
        assert isinstance(late.exception(), OperationalError)
    catch_up(stuck)
    assert count(app) == 1


@on_databases
def test_one_schedule_that_cannot_fire_holds_up_no_other(app, report, release, caplog):
    unknown = app.task(lambda: "ran", name="only.here")
    for name, task in [("a", report), ("b", unknown)]:
        app.schedules.set(name, task.s(), HOUR)
    beat = started(app)
    app.on_enqueue(lambda enqueued: 1 / (enqueued.task != "report"))
    let_pass(app, HOUR, "a"), let_pass(app, HOUR, "b")
    catch_up(beat)
    assert sql(app, "SELECT task FROM potatoq_jobs") == [("only.here",)]
    assert "The schedule 'a' could not fire" in caplog.text

    sql(app, "DELETE FROM potatoq_jobs")
    let_pass(app, HOUR, "b")
    catch_up(release())  # it has no such hook, and doesn't know the task of b
    assert sorted(sql(app, "SELECT task FROM potatoq_jobs")) == [("only.here",), ("report",)]


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"task": "reprot"}, "Did you mean 'report'"),
        ({"schedule": "61 * * * *"}, "invalid"),
        ({"timezone": "Mars/Base"}, "Unknown time zone"),
        ({"args": [1, 2]}, "doesn't fit"),
        ({"kwarg": {}}, "Did you mean 'kwargs'"),
        ({"catch_up": True}, "'latest', 'all' or 'none'"),
        ({"options": {"task_id": "x"}}, "many jobs"),
    ],
)
def test_a_bad_schedule_stops_the_worker_with_its_name(app, report, entry, message):
    app.conf.beat_schedule = {"nightly": {"task": "report", "schedule": 60, **entry}}
    with pytest.raises(ConfigurationError, match=f"The schedule 'nightly': .*{message}"):
        started(app)


@pytest.mark.backends("sqlite")
def test_mistakes_are_refused_where_they_are_made(app, report):
    app.periodic(60)(report)
    for mistake, message in [
        (lambda: app.periodic("* * *")(report), "five fields"),
        (lambda: app.periodic(report), "needs a schedule"),
        (lambda: app.periodic(60, queue="x")(report), "is a task already"),
        (lambda: app.schedules.set("x", report, 60), "signature"),
        (lambda: app.schedules.set("x", report.s() | report.s(), 60), "one task's signature"),
        (lambda: app.schedules.set("x", report.s().link(report.s()), 60), "no link"),
        (lambda: app.schedules.set("", report.s(), 60), "name"),
        (lambda: app.schedules.remove("report"), "declared in code"),
        (lambda: (app.periodic(30)(report), started(app)), "declared twice"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            mistake()


@on_databases
def test_a_single_instance_lock_lapses_after_its_seconds(app):
    begun, gate = [], threading.Event()

    @app.task(single_instance=60)
    def sync(label):
        begun.append(label)
        gate.wait(60)

    with working(app):
        try:
            sync.delay("first")
            wait_until(lambda: begun)
            skipped = sync.delay("second")
            wait_until(skipped.ready)
            long_ago = datetime.now(UTC) - timedelta(seconds=61)
            app.database.transaction(lambda c: c.execute(tables.jobs.update().values(started_at=long_ago)))
            sync.delay("third")
            wait_until(lambda: len(begun) == 2)
        finally:
            gate.set()
    assert (begun, skipped.state) == (["first", "third"], "REVOKED")
