import pytest
from sqlalchemy import select

from shop.models import Order, Receipt
from shop.payments import DECLINED_CARD, GOOD_CARD
from shop.tasks import send_receipt


def buy(client, **changes):
    form = {"email": "you@example.com", "quantity": "2", "card": GOOD_CARD}
    return client.post("/checkout/yukon-gold", data=form | changes)


def test_an_order_gets_its_receipt(client, jobs, rows):
    page = buy(client).location
    [(order_id,)] = rows(select(Order.id))
    jobs.assert_enqueued(send_receipt, order_id=order_id)
    assert "on its way" in client.get(page).text

    jobs.drain()

    assert "Paid: $16.00" in client.get(page).text


def test_a_job_that_runs_twice_makes_one_receipt(client, jobs, rows):
    buy(client)
    send_receipt.delay(rows(select(Order.id))[0].id)

    assert len(jobs.drain()) == 2
    assert len(rows(select(Receipt.order_id))) == 1


def test_a_declined_card_leaves_no_order_and_no_job(client, jobs, rows):
    assert buy(client, card=DECLINED_CARD).status_code == 402

    assert rows(select(Order.id)) == []
    jobs.assert_none()


@pytest.mark.parametrize(
    "mistake", [{"email": "nobody"}, {"email": "a\0@b"}, {"quantity": "0"}, {"quantity": "x"}]
)
def test_a_mistake_in_the_form_orders_nothing(client, jobs, mistake):
    assert buy(client, **mistake).status_code == 400
    jobs.assert_none()


def test_what_a_customer_types_stays_text(client, jobs):
    page = buy(client, email="<b>@example.com").location
    jobs.drain()

    assert "To: &lt;b&gt;@example.com" in client.get(page).text
