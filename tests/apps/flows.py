"""Steps for workflows that run in real worker processes."""

from potatoq_sa import Potatoq, group
from tests.apps import note, wait_for_gate

app = Potatoq("flows")


@app.task
def member(n):
    if n % 100 == 99:
        note("at the gate", n=n)
        wait_for_gate()
    return n


@app.task(bind=True)
def expand(self, size):
    raise self.replace(group(member.s(n) for n in range(size)))


@app.task
def body(results):
    note("body", results=results)
    return sum(results)
