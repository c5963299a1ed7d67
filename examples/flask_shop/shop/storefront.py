"""What customers see."""

import re

from flask import Blueprint, redirect, render_template, request, url_for

from shop import payments
from shop.models import Order, Product, db
from shop.tasks import send_receipt

pages = Blueprint("storefront", __name__)


@pages.get("/")
def products():
    page = db.paginate(db.select(Product).order_by(Product.name, Product.sku), per_page=24)
    return render_template("products.html", page=page)


@pages.route("/checkout/<path:sku>", methods=["GET", "POST"])
def checkout(sku):
    product = db.get_or_404(Product, sku)
    if request.method != "POST":
        return _checkout_form(product)
    email, quantity = request.form.get("email", "").strip(), request.form.get("quantity", 0, type=int)
    if len(email) > 254 or not email.isprintable() or not re.fullmatch(r"[^@\s]+@[^@\s]+", email):
        return _checkout_form(product, "Enter an email address, such as you@example.com."), 400
    if not 1 <= quantity <= 99:
        return _checkout_form(product, "Choose a quantity from 1 to 99."), 400

    order = Order(email=email, product=product, quantity=quantity, cents=quantity * product.cents)
    try:
        db.session.add(order)
        db.session.flush()  # gives the order its id
        send_receipt.delay(order.id)  # held until COMMIT
        payments.charge(request.form.get("card", ""), order.cents)
        db.session.commit()
    except payments.CardDeclined:
        db.session.rollback()  # no order, and no job
        return _checkout_form(product, "Your card was declined. Nothing was ordered or sent."), 402
    return redirect(url_for(".order", token=order.token), 303)


@pages.get("/orders/<token>")
def order(token):
    return render_template("order.html", order=db.one_or_404(db.select(Order).filter_by(token=token)))


def _checkout_form(product, problem=None):
    return render_template("checkout.html", product=product, problem=problem, payments=payments)
