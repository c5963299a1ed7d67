"""Many clients commit at once on a slow disk, where a NOTIFY in each commit makes them queue up."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing.synchronize import Barrier
from types import ModuleType

from benchmarks.race import Race
from benchmarks.scenario import Sample
from benchmarks.scenarios.enqueue import count_stored
from benchmarks.watching import sql, trial

_PROCESSES, _CLIENTS = 2, 32
_race: Race


def orders(contender: ModuleType, with_job: bool = True) -> Sample:
    sql("CREATE TABLE orders (id bigserial PRIMARY KEY, total int NOT NULL)")
    for setting in ("commit_delay = 2000", "commit_siblings = 0"):
        sql(f"ALTER DATABASE {sql('SELECT current_database()')} SET {setting}")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(_PROCESSES, context, _join, (context.Barrier(_PROCESSES),)) as pool:
        parts = list(pool.map(_take_part, [contender.__name__] * _PROCESSES))
    committed = sum(commits for commits, _ in parts) + _CLIENTS
    found = (sql("SELECT count(*) FROM orders"), count_stored(contender))
    if found != (committed, committed if with_job else 0):
        raise RuntimeError(f"{committed} commits left {found[0]} orders and {found[1]} jobs")
    return {"commits/s": sum(commits / seconds for commits, seconds in parts)}


def _join(barrier: Barrier) -> None:
    global _race
    _race = Race(barrier, trial.seconds(2))


def _take_part(contender: str) -> tuple[int, float]:
    import_module(contender).commit_orders(_CLIENTS // _PROCESSES, _race)
    return _race.commits, _race.elapsed
