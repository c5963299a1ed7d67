from datetime import timedelta
from io import BytesIO

import pytest
from sqlalchemy import select

from shop import app
from shop.models import DailyReport, Order, Product, db, now
from shop.tasks import nightly_report, save_products

IMPORTED = select(Product.sku, Product.cents, Product.description).where(Product.sku.startswith("test-"))
LONG_LIST = "sku,name,price\n" + "".join(f"test-{n},Potato {n},1.50\n" for n in range(250))


def upload(staff, text, **options):
    return staff.post("/office/imports", data={"file": (BytesIO(text.encode()), "prices.csv")}, **options)


def test_an_import_runs_in_chunks_and_shows_its_progress(staff, jobs, rows):
    page = upload(staff, LONG_LIST).location
    assert len(jobs.enqueued(save_products)) == 3
    assert "0 of 3 chunks saved" in staff.get(page).text

    jobs.drain()

    assert "All 250 products are in the shop" in staff.get(page).text
    assert len(rows(IMPORTED)) == 250


def test_a_cancelled_import_runs_no_more_chunks(staff, jobs, rows):
    page = upload(staff, LONG_LIST).location

    assert "Cancelled" in staff.post(f"{page}/cancel", follow_redirects=True).text

    assert jobs.drain() == []
    assert rows(IMPORTED) == []


def test_new_prices_keep_the_old_descriptions(staff, jobs, rows):
    for text in ("sku,name,price,description\ntest-a,A,1,Waxy", "sku,name,price\ntest-a,A,2"):
        upload(staff, text)
        jobs.drain()

    assert rows(IMPORTED) == [("test-a", 200, "Waxy")]


@pytest.mark.parametrize(
    ("text", "problem"),
    [(LONG_LIST + "test-z,Z,cheap", "Line 252"), ("x" * 6_000_000, "over 5 MB")],
    ids=["bad", "big"],
)
def test_a_refused_file_imports_nothing(staff, jobs, text, problem):
    assert problem in upload(staff, text).text
    jobs.assert_none()


def test_the_nightly_report_adds_up_the_day_before(staff, jobs, rows):
    today = now()
    with app.app_context():
        for days, cents in [(0, 1), (1, 550), (1, 1100), (2, 1)]:
            when = today - timedelta(days=days)
            db.session.add(
                Order(email="you@example.com", sku="russet", quantity=1, cents=cents, placed_at=when)
            )
        db.session.commit()

    nightly_report.delay()
    jobs.drain()

    assert rows(select(DailyReport.day, DailyReport.orders)) == [(today.date() - timedelta(days=1), 2)]
    assert "$16.50" in staff.get("/office/").text


@pytest.mark.parametrize("page", ["/office/", "/office/jobs/"])
def test_the_office_and_the_dashboard_are_for_staff(client, page, monkeypatch):
    assert client.get(page).status_code == 401
    assert client.get(page, auth=("staff", "open sesame")).status_code == 200
    monkeypatch.setitem(app.config, "OFFICE_PASSWORD", None)
    assert client.get(page, auth=("staff", "")).status_code == 403


def test_another_sites_form_imports_nothing(staff, jobs):
    assert upload(staff, LONG_LIST, headers={"Origin": "https://example.com"}).status_code == 403
    jobs.assert_none()
