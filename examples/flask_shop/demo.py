"""Migrate, start the shop and a worker, place a declined and a good order, and keep serving."""

import argparse
import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from alembic import command
from alembic.config import Config
from sqlalchemy import text
from sqlalchemy.exc import ArgumentError, OperationalError
from werkzeug.serving import make_server

HERE = Path(__file__).resolve().parent
PATIENCE = 60

RECORDS = {
    "orders": "SELECT id FROM orders",
    "jobs": "SELECT id FROM potatoq_jobs WHERE task LIKE '%send_receipt' "
    "UNION SELECT id FROM potatoq_history WHERE task LIKE '%send_receipt'",
    "receipts": "SELECT order_id FROM receipt",
}

browser = build_opener(ProxyHandler({}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="exit after the orders, with 0 if all is well")
    parser.add_argument("--port", type=int, default=0, help="the shop's port (default: any free one)")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    password = "as in SHOP_PASSWORD"
    if not os.environ.get("SHOP_PASSWORD"):
        password = os.environ["SHOP_PASSWORD"] = secrets.token_urlsafe(12)  # good for this run only

    with ExitStack() as stack:
        if options.check and not os.environ.get("DATABASE_URL"):
            os.environ["DATABASE_URL"] = (
                f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/shop.db"
            )
        try:
            import shop

            command.upgrade(Config(HERE / "alembic.ini"), "head")
        except (ArgumentError, OperationalError) as error:
            sys.exit(f"The database could not be used. Check DATABASE_URL.\n{getattr(error, 'orig', error)}")
        url = stack.enter_context(serving(shop.app, options.port))
        worker = stack.enter_context(working())
        if not place_orders(shop, url, worker):
            sys.exit("FAILED: expected one order, one job and one receipt.")
        print("Exactly the good order got its receipt.")
        if not options.check:
            print(f"\nShop:         {url}")
            print(f"Back office:  {url}/office/  (user staff, password {password})")
            print(f"Dashboard:    {url}/office/jobs/\nCtrl-C stops them.")
            with suppress(KeyboardInterrupt):
                sys.exit(worker.wait())


@contextmanager
def serving(app, port):
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", port, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


@contextmanager
def working():
    arguments = ["-m", "potatoq_sa.worker", "-A", "shop:queue", "--processes", "1"]
    # In a group of its own, or Ctrl-C and terminate() would count as two signals: "stop at once".
    with subprocess.Popen([sys.executable, *arguments], cwd=HERE, process_group=0) as worker:
        try:
            yield worker
        finally:
            worker.terminate()


def place_orders(shop, url, worker):
    before = records(shop)

    def report(what):
        added = {name: len(ids - before[name]) for name, ids in records(shop).items()}
        print(f"{what:<32}", ", ".join(f"{name} +{count}" for name, count in added.items()))
        return set(added.values())

    declined = buy(url, shop.payments.DECLINED_CARD)
    after_declined = report(f"Declined card: HTTP {declined.status}")
    good = buy(url, shop.payments.GOOD_CARD)
    deadline = time.monotonic() + PATIENCE
    while good.status == 200 and worker.poll() is None and time.monotonic() < deadline:
        with browser.open(good.url) as page:
            if b"Your receipt has arrived" in page.read():
                after_good = report(f"Good card: HTTP {good.status}")
                return (declined.status, after_declined, after_good) == (402, {0}, {1})
        time.sleep(0.1)
    report(f"Good card: HTTP {good.status}, no receipt")
    return False


def buy(url, card):
    form = urlencode({"email": "you@example.com", "quantity": 2, "card": card}).encode()
    try:
        response = browser.open(f"{url}/checkout/yukon-gold", form)
    except HTTPError as refusal:
        response = refusal
    with response:
        return response


def records(shop):
    with shop.app.app_context():
        return {name: set(shop.db.session.scalars(text(query))) for name, query in RECORDS.items()}


if __name__ == "__main__":
    main()
