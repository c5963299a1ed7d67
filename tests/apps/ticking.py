"""A schedule of one second, for schedulers that are killed and frozen."""

from potatoq_sa import Potatoq
from tests.apps import note, wait_for_gate

app = Potatoq("ticking")


@app.periodic(1, catch_up="all", overlap=True, bind=True)
def tick(self):
    note("tick", tick=self.request.scheduled_at.timestamp())


@app.task(single_instance=True)
def alone(label):
    note("alone", label=label)
    wait_for_gate()
