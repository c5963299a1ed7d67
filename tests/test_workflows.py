"""What chains, groups, chords and links mean: with a worker, and in eager mode."""

import asyncio
import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from potatoq_sa import GroupResult, Limit, Potatoq, chain, chord, group
from potatoq_sa.exceptions import ConfigurationError, EncodeError
from tests.project import count, working
from tests.waiting import wait_until


@dataclass
class Point:
    x: int


def declare(app):
    seen, broken = [], {"boom"}

    @app.task
    def add(a, b):
        return a + b

    @app.task
    async def echo(value=None):
        return value

    @app.task(ignore_result=True)
    def quiet(value):
        return value

    @app.task
    def point(x: int) -> Point:
        return Point(x)

    @app.task
    def xs(points: list[Point]):
        return [each.x for each in points]

    @app.task
    def tag(value, label):
        return [label, value]

    @app.task(concurrency=Limit(1, per="value"), unique=True)
    def limited(value):
        return value

    @app.task
    def record(*values):
        seen.append(values)

    @app.task
    def fragile(value):
        if value in broken:
            raise ValueError(value)
        return value

    @app.task
    def by_id(task_id, label="id"):
        seen.append((label, task_id))

    @app.task
    def by_exception(request, exc, traceback, label):
        seen.append((label, request.id, repr(exc), "in fragile" in traceback))

    @app.task(bind=True)
    def expand(self, size):
        raise self.replace(group(echo.s(n) for n in range(size)))

    @app.task(bind=True)
    def count_down(self, n):
        raise self.replace(count_down.s(n - 1) if n else echo.s("lift-off") | quiet.s())

    @app.task(bind=True)
    def become_fragile(self):
        raise self.replace(fragile.s("boom") | echo.s())

    return SimpleNamespace(**locals())


def settled(app):
    return app.conf.task_always_eager or wait_until(lambda: count(app) == 0)


def check_results(app, t):
    result = (t.add.s(1, 2) | t.add.s(3) | t.add.s(4)).delay()
    assert (result.get(30), result.parent.get(30), result.parent.parent.get(30)) == (10, 6, 3)
    empty = group([])
    expected = [
        (t.add.s(1).delay(2), 3),
        (chain(t.add.s(1), t.add.s(1))(5), 7),
        (chain(t.echo.si(n) for n in range(3)).delay("unused"), 2),
        (chain([t.echo.s(), t.tag.s("none")]).delay(), ["none", None]),
        ((t.quiet.s(1) | t.add.s(1)).delay(), 2),
        (group(t.add.s(1), t.add.s(2))(10), [11, 12]),
        (group(t.point.s(1), t.quiet.s(2), t.echo.s()).delay(), [Point(1), 2, None]),
        (group(group(t.echo.s(1), t.echo.s(2)), empty, t.echo.s(3)).delay(), [1, 2, 3]),
        (group(t.echo.s(1) | group(t.point.s(), t.add.s(1))).delay(), [[Point(1), 2]]),
        (chord(t.point.s(n) for n in range(50))(t.xs.s()), list(range(50))),
        (chord([t.echo.s(1)], t.tag.s("a") | t.tag.s("b")).delay(), ["b", ["a", [1]]]),
        ((t.echo.s(7) | group(t.limited.s(), t.limited.s())).delay(), [7, 7]),
        (group(t.limited.s(8), t.limited.s(8)).delay(), [8, 8]),
        ((t.echo.s(1) | group(t.echo.s(), t.echo.si(2), t.echo.si(3), t.echo.s())).delay(), [1, 2, 3, 1]),
        (group(t.echo.s(1), t.echo.s(2)).apply_async(headers={"position": '"position":-1'}), [1, 2]),
        (empty.delay(), []),
        (chord([], t.tag.s("empty")).delay(), ["empty", []]),
        ((t.echo.s(1) | empty | t.tag.s("empty")).delay(), ["empty", []]),
        ((t.echo.s(1) | t.add.s(1)).apply_async(task_id="mine"), 2),
        (asyncio.run(chord([t.echo.s(1)], t.echo.s()).aapply_async()), [1]),
        (t.expand.delay(3), [0, 1, 2]),
        (t.count_down.delay(3), "lift-off"),
        (chord([t.expand.s(2), t.expand.s(0), t.count_down.s(1)])(t.echo.s()), [[0, 1], [], "lift-off"]),
        ((t.expand.s(2).set(task_id="own") | t.tag.s("then")).delay(), ["then", [0, 1]]),
    ]
    assert [result.get(30) for result, _ in expected] == [value for _, value in expected]

    sent = chord([t.point.s(1), t.point.s(2).set(task_id="second")], t.xs.s()).delay()
    assert sent.get(30) == [1, 2]
    restored = GroupResult(sent.parent.id, app)
    assert restored.counts() == (2, 2, 0)
    assert restored.get(30) == [member.get(30) for member in restored.results] == [Point(1), Point(2)]
    assert restored.results[1].id == "second"

    t.add.apply_async((1, 2), link=[t.record.s("a"), t.record.si("b")], link_error=t.record.si("never"))
    group(t.echo.s(1), t.echo.s(2).link(t.record.s("member"))).link(t.record.s("group")).delay()
    settled(app)
    assert sorted(t.seen, key=str) == [("b",), (2, "member"), (3, "a"), ([1, 2], "group")]


def check_failures(app, t):
    body = t.echo.s().on_error(t.by_exception.s("body"))
    result = chord([t.echo.s(1), t.fragile.s("boom")], body).apply_async(link_error=t.by_id.s())
    with pytest.raises(ValueError, match="boom"):
        result.get(30)
    first, second = result.parent.get(30, propagate=False)
    assert (first, repr(second)) == (1, "ValueError('boom')")
    assert result.parent.counts() == (2, 1, 1)
    dead = result.parent.results[1].id
    wait_until(lambda: len(t.seen) == 2)
    assert sorted(t.seen) == [("body", dead, "ValueError('boom')", True), ("id", dead)]

    t.broken.add("bang")
    each = group(t.fragile.s(word) | t.echo.s() for word in ("boom", "fine", "bang")).delay()
    assert [str(value) for value in each.get(30, propagate=False)] == ["boom", "fine", "bang"]

    replaced = t.become_fragile.apply_async(link_error=t.record.si("replaced"))
    assert isinstance(replaced.get(30, propagate=False), ValueError)
    wait_until(lambda: t.seen[2:] == [("replaced",)])


def random_workflow(t, chance, depth):
    """A workflow that takes one argument, and a plain function that does the same."""
    kind = chance.choice(["chain", "group"]) if depth and chance.random() < 0.8 else "task"
    if kind == "task":
        label = chance.randrange(1000)
        return t.tag.s(label), lambda value: [label, value]
    parts = [random_workflow(t, chance, depth - 1) for _ in range(chance.randint(1, 3))]
    if kind == "group":
        return group(chain(part) for part, _ in parts), lambda value: [model(value) for _, model in parts]

    def in_turn(value):
        for _, model in parts:
            value = model(value)
        return value

    return chain(part for part, _ in parts), in_turn


def check_nesting(app, t):
    chance = random.Random(7)
    cases = [random_workflow(t, chance, 3) for _ in range(20)]
    results = [workflow.delay("seed") for workflow, _ in cases]
    assert [result.get(60) for result in results] == [model("seed") for _, model in cases]
    settled(app)


checks = pytest.mark.parametrize("check", [check_results, check_failures, check_nesting])


@checks
def test_workflows_have_celerys_meaning(app, check):
    tasks = declare(app)
    with working(app):
        check(app, tasks)


@checks
def test_eager_mode_gives_the_same_answers(check):
    app = Potatoq("shop", task_always_eager=True, task_eager_propagates=False)
    check(app, declare(app))


def test_a_long_eager_chain_needs_no_deep_stack():
    t = declare(Potatoq("shop", task_always_eager=True))
    assert chain(t.add.s(1) for _ in range(1500)).delay(0).get() == 1500


def test_a_mistake_is_refused_before_anything_runs():
    t = declare(Potatoq("shop", task_always_eager=True))
    other = declare(Potatoq("mail", task_always_eager=True))
    first = t.record.si("ran")
    for error, told, attempt in [
        (EncodeError, "previous result first", (first | t.add.s(1, 2)).delay),
        (EncodeError, "doesn't fit", first.clone().on_error(t.by_exception.s(1, 2, 3, 4, 5)).delay),
        (ConfigurationError, "takes signatures", lambda: group(first, t.add)),
        (ConfigurationError, "no body", chord([first]).delay),
        (ConfigurationError, "no steps", chain().delay),
        (ConfigurationError, "countdown", lambda: first.set(countdwn=1)),
        (ConfigurationError, "task_id", lambda: group(first).apply_async(task_id="mine")),
        (ConfigurationError, "one app", (first | other.echo.s()).delay),
        (ConfigurationError, "no job to replace", lambda: t.expand(1)),
    ]:
        with pytest.raises(error, match=told):
            attempt()
    assert t.seen == []
