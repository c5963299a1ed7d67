"""The webhook sender, as real processes, against a server that misbehaves."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

from tests.probing import status
from tests.project import ROOT
from tests.servers import free_port
from tests.waiting import wait_until

EXAMPLE = ROOT / "examples/fastapi_webhooks"
STATUSES = ["placed", "paid", "shipped"]
HANG_UP = None


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = SimpleNamespace(path=self.path, id=self.headers["Webhook-Id"], start=time.monotonic(), **body)
        with self.server.lock:
            troubles = self.server.troubles[self.path]
            call.answer = troubles.pop(0) if troubles else 204
        time.sleep(0.05)  # long enough for requests to overlap
        call.end = time.monotonic()
        self.server.calls.append(call)
        if call.answer is not HANG_UP:
            self.send_response(call.answer)
            self.send_header("Retry-After", "2")
            self.end_headers()

    def log_message(self, *_): ...


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.lock = [], threading.Lock()
        server.troubles = {"/flaky": [500, HANG_UP, 204, 503], "/busy": [429]}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_every_event_arrives_once_in_order_and_within_the_limits(database_url, receiver):
    port = free_port()
    place = {"cwd": EXAMPLE, "env": os.environ | {"DATABASE_URL": database_url, "no_proxy": "127.0.0.1"}}
    urls = [f"http://127.0.0.1:{receiver.server_port}{path}" for path in receiver.troubles]
    subprocess.run([sys.executable, "webhooks.py", *urls], check=True, **place)

    with ExitStack() as stack:

        def start(*arguments):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-m", *arguments], **place))
            stack.callback(process.terminate)

        start("uvicorn", "webhooks:api", "--port", str(port))
        wait_until(lambda: status(port, "/openapi.json") == 200, 60)
        api = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30)
        )
        assert api.post("/tenants/9/orders").status_code == 404
        orders = [api.post(f"/tenants/{tenant}/orders").json()["order_id"] for tenant in [1, 2] * 5]
        for order in orders:
            for each in STATUSES[1:]:
                api.patch(f"/orders/{order}", json={"status": each}).raise_for_status()
        start("potatoq_sa.worker", "-A", "webhooks:queue", "--processes", "2")
        wait_until(lambda: sum(call.answer == 204 for call in receiver.calls) == 30, 60)

    calls = sorted(receiver.calls, key=lambda call: call.start)
    assert (len(calls), len({call.id for call in calls})) == (34, 30)
    for order in orders:
        assert [call.status for call in calls if call.order_id == order and call.answer == 204] == STATUSES
    for call in calls:
        assert sum(other.path == call.path and other.start <= call.start < other.end for other in calls) <= 2
    [refused] = [call for call in calls if call.answer == 429]
    meanwhile = [call for call in calls if call.path == "/busy" and call.start < refused.end + 2]
    # The other slot goes on until the pause is on record. With no pause, all 12 of the other orders' would.
    assert len(meanwhile) < 8
    assert [call.id for call in meanwhile].count(refused.id) == 1
