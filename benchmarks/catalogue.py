"""Every scenario: who takes part, with how many jobs, on which servers."""

from typing import Any

from benchmarks.scenario import OURS, Entry, Scenario

_TRACED = ("postgresql-traced",)
_DATABASES = {"PostgreSQL": ("postgresql",), "SQLite": ("sqlite",), "MariaDB": ("mysql",)}


def _ours(jobs: int = 0, note: str = "", **options: Any) -> Entry:
    return Entry(OURS, jobs, note, options)


def _peers(*servers: str, **jobs: int) -> list[Entry]:
    return [Entry(contender, count, servers=servers) for contender, count in jobs.items()]


def _on_other_databases(jobs: int) -> list[Entry]:
    return [Entry(OURS, jobs, name, servers=_DATABASES[name]) for name in ("SQLite", "MariaDB")]


_DRAINS = [
    _ours(100_000),
    *_peers(pgqueuer=100_000, oban=10_000, procrastinate=1500, potatoq=4000, huey=4000),
]

_HEADLINE = [
    Scenario("drain", "PostgreSQL: drain no-op async jobs", "drain.plain", _DRAINS),
    Scenario(
        "drain-sync",
        "PostgreSQL: drain no-op sync jobs, with no worker flags",
        "drain.plain",
        [
            _ours(100_000, task="noop_sync"),
            Entry("pgqueuer", 100_000, "async"),
            Entry("procrastinate", 1500, options={"task": "noop_sync"}),
            *_peers(potatoq=4000, huey=4000),
        ],
    ),
    Scenario(
        "drain-long-transaction",
        "PostgreSQL: drain beside a long open transaction",
        "drain.beside_long_transaction",
        _DRAINS,
    ),
    Scenario(
        "enqueue-many",
        "PostgreSQL: enqueue 1,000 jobs a call",
        "enqueue.in_bulk",
        [_ours(100_000), *_peers(pgqueuer=100_000, oban=5000, procrastinate=10_000, potatoq=10_000)],
    ),
    Scenario(
        "enqueue-one",
        "PostgreSQL: enqueue one job at a time",
        "enqueue.singly",
        [_ours(5000), *_peers(pgqueuer=5000, oban=2000, procrastinate=2000, potatoq=3000, huey=2000)],
    ),
    Scenario(
        "commits",
        "PostgreSQL: 32 clients commit an order and a job, with a 2 ms commit delay",
        "commits.orders",
        [
            _ours(),
            _ours(note="no job", with_job=False),
            *_peers(pgqueuer=0, oban=0, procrastinate=0),
            Entry("potatoq", 0, "notifies every 50 ms", compared=False),
        ],
    ),
    Scenario(
        "latency",
        "PostgreSQL: from enqueue to start, idle worker",
        "latency.idle_worker",
        [_ours(150), *_peers(pgqueuer=150, oban=150, procrastinate=100, potatoq=100, huey=100)],
    ),
    Scenario(
        "sqlite",
        "SQLite: drain no-op jobs",
        "drain.plain",
        [_ours(100_000), *_peers(potatoq=10_000, huey=10_000)],
        servers=("sqlite",),
    ),
]

_COSTS = [
    Scenario(
        "bind-session",
        "A five-query request that enqueues nothing",
        "costs.request",
        [_ours(note="unbound", bound=False), _ours(note="bind_session", bound=True)],
    ),
    Scenario("idle", "An idle worker", "costs.idle", [_ours()], servers=_TRACED),
    Scenario(
        "recovery",
        "From SIGKILL to the job's restart",
        "recovery.after_kill",
        [_ours(note="a process", whole_worker=False), _ours(note="a whole worker", whole_worker=True)],
    ),
    Scenario(
        "http",
        "One process making 200 ms HTTP calls, 1,000 at once",
        "costs.http",
        [_ours(15_000, "aiohttp alone", queued=False), _ours(15_000, "as jobs", queued=True)],
    ),
]

_ENDURANCE = [
    Scenario(
        "backlog",
        "Drain beside 5 million other jobs (times the scale)",
        "backlog.beside",
        [
            _ours(100_000, "none"),
            *(
                _ours(100_000, kind, kind=kind, rows=5_000_000)
                for kind in ("waiting", "next week", "history")
            ),
        ],
        timeout=900,
        once=True,
    ),
    Scenario("soak", "Produce and drain at once", "soak.steady", [_ours(20_000)], once=True),
]

_LIMITS = [
    Scenario(
        "limits-keys",
        "Drain jobs that run one at a time for each key, ten jobs to a key",
        "drain.keyed",
        [_ours(100_000), *_peers(procrastinate=1000), *_on_other_databases(20_000)],
        timeout=120,
    ),
    Scenario(
        "limits-rate", "Use of a rate limit of 200/s (times the scale)", "costs.rate_limit", [_ours(1000)]
    ),
    Scenario(
        "limits-blocked",
        "Drain beside a million blocked jobs (times the scale)",
        "backlog.beside",
        [_ours(100_000, "none"), _ours(100_000, "blocked", kind="blocked", rows=1_000_000)],
        timeout=300,
        once=True,
    ),
]

_WORKFLOWS = [
    Scenario(
        "workflow-chord",
        "A chord of no-op members (Celery on Redis, the rest on PostgreSQL)",
        "workflows.chord",
        [_ours(100_000), *_peers(potatoq=2000), *_peers("redis", celery=2000), *_on_other_databases(50_000)],
        timeout=120,
    ),
    Scenario(
        "workflow-million",
        "A chord ten times the size",
        "workflows.chord",
        [_ours(100_000, "small"), _ours(1_000_000, "large")],
        timeout=600,
        once=True,
    ),
    Scenario(
        "workflow-chain",
        "A chain of no-op steps (Celery on Redis, the rest on PostgreSQL)",
        "workflows.chain",
        # potatoq nests its steps, and 200 are too deep for it.
        [_ours(1000), *_peers(potatoq=50), *_peers("redis", celery=200), *_on_other_databases(500)],
    ),
]


def _on_broker(broker: str, name: str, title: str, measure: str, jobs: int, **peers: int) -> Scenario:
    entries = [_ours(jobs, "no row"), _ours(jobs // 2, "with a row", row=True), *_peers(broker, **peers)]
    return Scenario(name, title, measure, entries, servers=("postgresql", broker), timeout=90)


_REDIS_PEERS = {"huey": 15_000, "potatoq": 8000, "streaq": 8000, "dramatiq": 8000, "celery": 3000}
_RABBITMQ_PEERS = {"celery": 3000, "dramatiq": 3000, "potatoq": 3000}

_BROKERS = [
    _on_broker("redis", "redis-drain", "Redis: drain", "drain.plain", 100_000, **_REDIS_PEERS),
    _on_broker(
        "redis", "redis-enqueue", "Redis: enqueue one at a time", "enqueue.singly", 8000, **_REDIS_PEERS
    ),
    _on_broker(
        "rabbitmq", "rabbitmq", "RabbitMQ quorum queues: drain", "drain.plain", 30_000, **_RABBITMQ_PEERS
    ),
    Scenario(
        "mysql",
        "MariaDB: drain (Celery on its SQLAlchemy transport)",
        "drain.plain",
        [_ours(50_000), *_peers(celery=500)],
        servers=("mysql",),
    ),
]

_SCHEDULES = [
    Scenario("schedule-tick", "From a tick to its job's start", "schedules.lateness", [_ours()]),
    Scenario(
        "schedule-idle",
        "An idle worker beside stored schedules",
        "schedules.idle",
        [_ours(0, "ten", stored=10), _ours(0, "100,000", stored=100_000)],
        servers=_TRACED,
    ),
    Scenario(
        "schedule-burst",
        "Enqueue schedules that fall due at once",
        "schedules.burst",
        [_ours(10_000), *_on_other_databases(10_000)],
    ),
]

_ADMIN = [
    Scenario(
        "admin-pages",
        "`status` and the dashboard beside 5 million jobs and 10 million history rows (times the scale)",
        "admin.pages",
        [_ours(5_000_000)],
        timeout=1800,
        once=True,
    ),
    Scenario("admin-retry", "Retry dead jobs", "admin.retry", [_ours(100_000)], timeout=120),
]


def _shape(
    name: str, title: str, jobs: int, measure: str = "both_ways", *, peer: bool = True, singly: bool = False
) -> Scenario:
    elsewhere = {"SQLite": ("sqlite",), "MariaDB": ("mysql",), "Redis": ("postgresql", "redis")}
    entries = [
        _ours(jobs),
        *([_ours(jobs, "a call for each job", singly=True)] if singly else ()),
        *(_peers(pgqueuer=jobs) if peer else ()),
        *(Entry(OURS, jobs, note, {"row": True}, servers) for note, servers in elsewhere.items()),
    ]
    return Scenario(f"shape-{name}", title, f"shapes.{measure}", entries)


_SHAPES = [
    _shape("10kb", "Arguments of 10 KB, enqueued and run", 5000, "end_to_end"),
    _shape("1mb", "Arguments of 1 MB, enqueued and run", 100, "end_to_end"),
    _shape("pydantic", "A nested pydantic model as the argument", 20_000),
    _shape("queues", "200 queues", 20_000, singly=True),
    _shape("priorities", "Ten priorities", 20_000, singly=True),
    _shape("mixed", "Jobs of 1 ms, and one in a hundred of 5 s", 20_000),
    _shape("failing", "Half of the jobs fail", 5000),
    _shape("transactional", "Transactional tasks", 1000, peer=False),
    Scenario(
        "start-up",
        "From a worker's launch",
        "shapes.start_up",
        [
            _ours(20),
            *_peers(pgqueuer=20),
            Entry("pgqueuer", 20, "in an app that imports SQLAlchemy", {"orm": True}, compared=False),
        ],
    ),
]

_BACKENDS = {**_DATABASES, "Redis": ("postgresql", "redis"), "RabbitMQ": ("postgresql", "rabbitmq")}


def _at_two_sizes(name: str, title: str, jobs: int, backends: dict[str, tuple[str, ...]]) -> Scenario:
    entries = [
        Entry(OURS, size, f"{backend}, {size:,}", servers=servers)
        for backend, servers in backends.items()
        for size in (jobs, 10 * jobs)
    ]
    return Scenario(name, title, f"{name}.every_way", entries, timeout=300, side_by_side=True)


_INTERFACES = [
    _at_two_sizes("calling", "Sending a job and waiting for it", 1000, _BACKENDS),
    _at_two_sizes("operating", "Looking and repairing, with 200 queues", 20_000, _DATABASES),
]

GROUPS = {
    "headline": _HEADLINE,
    "costs": _COSTS,
    "limits": _LIMITS,
    "workflows": _WORKFLOWS,
    "brokers": _BROKERS,
    "schedules": _SCHEDULES,
    "admin": _ADMIN,
    "shapes": _SHAPES,
    "interfaces": _INTERFACES,
    "endurance": _ENDURANCE,
}
SCENARIOS = [scenario for group in GROUPS.values() for scenario in group]
