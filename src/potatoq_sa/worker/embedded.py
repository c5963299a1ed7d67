"""`async with app.worker():`, a worker inside another program's event loop."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import anyio

from potatoq_sa.api.hooks import call_each
from potatoq_sa.model import values
from potatoq_sa.worker.board import MODE, Board, Mode
from potatoq_sa.worker.keeper import Keeper
from potatoq_sa.worker.process import Process
lazy from potatoq_sa.api.app import Potatoq


@asynccontextmanager
async def embedded(
    app: Potatoq, queues: str | Sequence[str], concurrency: int | None, beat: bool
) -> AsyncIterator[None]:
    app.import_tasks()
    served = values.labels("queues", queues)
    slots = (
        app.conf.worker_concurrency if concurrency is None else values.whole(1)("concurrency", concurrency)
    )
    keeper = Keeper(app, served, slots, beat=beat)
    for hook in app.hooks.process_start:
        hook()
    await anyio.to_thread.run_sync(keeper.start)
    board = keeper.new_board(slots)
    gone = anyio.Event()
    failure = None

    async def work() -> None:
        # Shielded, so that even a cancelled program lets its running jobs finish.
        with anyio.CancelScope(shield=True):
            await Process(app, keeper.identity.id, served, board, None).run()
        gone.set()

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(work)
            try:
                yield
            except BaseException as error:
                failure = error  # raised below, where the task group won't wrap it
            with anyio.CancelScope(shield=True):
                await _drain(board, gone, app.conf.worker_shutdown_timeout)
    finally:
        keeper.depart(board, "stopped")
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(keeper.stop)
        call_each(app.hooks.process_stop)
    if failure:
        raise failure


async def _drain(board: Board, gone: anyio.Event, timeout: float) -> None:
    board.header[MODE] = Mode.DRAIN
    try:
        with anyio.move_on_after(timeout):
            await gone.wait()
    finally:
        board.header[MODE] = Mode.ABANDON
    await gone.wait()
