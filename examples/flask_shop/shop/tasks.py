from datetime import UTC, datetime, time, timedelta

from flask import render_template
from potatoq_sa import Potatoq, crontab
from sqlalchemy import func
from sqlalchemy.exc import IntegrityError, OperationalError

from shop.models import DailyReport, Order, Product, ProductImport, Receipt, db, now
from shop.price_list import Row

queue = Potatoq("shop")


@queue.task
def send_receipt(order_id: int) -> None:
    """A real shop would email it. This one puts it on the order's page."""
    order = db.session.get_one(Order, order_id)  # always there: the job was part of its COMMIT
    if order.receipt is None:  # a job may run twice
        order.receipt = Receipt(text=render_template("receipt.txt", order=order))
        db.session.commit()


@queue.periodic(crontab(hour=2, minute=0), catch_up="all", bind=True)
def nightly_report(self) -> None:
    """Add up the day before the tick, so that a late run still reports on the right day."""
    day = (self.request.scheduled_at or now()).astimezone(UTC).date() - timedelta(days=1)
    start = datetime.combine(day, time(), UTC)
    orders, cents = db.session.execute(
        db.select(func.count(), func.sum(Order.cents)).where(
            Order.placed_at >= start, Order.placed_at < start + timedelta(days=1)
        )
    ).one()
    db.session.merge(DailyReport(day=day, orders=orders, cents=int(cents or 0)))
    db.session.commit()


# Receipts go first. A retry mends a race with another import of the same products.
@queue.task(priority=-1, concurrency=2, autoretry_for=(IntegrityError, OperationalError))
def save_products(rows: list[Row]) -> None:
    for row in rows:
        product = db.session.merge(Product(sku=row.sku, name=row.name, cents=row.cents))
        if row.description is not None:
            product.description = row.description
    db.session.commit()


@queue.task
def finish_import(import_id: int) -> None:
    db.session.get_one(ProductImport, import_id).state = "done"
    db.session.commit()
