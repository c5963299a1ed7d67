from flask import render_template
from potatoq_sa import Potatoq

from shop.models import Order, Receipt, db

queue = Potatoq("shop")


@queue.task
def send_receipt(order_id: int) -> None:
    """A real shop would email it. This one puts it on the order's page."""
    order = db.session.get_one(Order, order_id)  # always there: the job was part of its COMMIT
    if order.receipt is None:  # a job may run twice
        order.receipt = Receipt(text=render_template("receipt.txt", order=order))
        db.session.commit()
