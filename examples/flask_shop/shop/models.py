import secrets
from datetime import UTC, date, datetime

from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import BigInteger, DateTime, ForeignKey, String, Text
from sqlalchemy.orm import Mapped, mapped_column, relationship

db = SQLAlchemy()


def money(cents):
    return f"${cents // 100:,}.{cents % 100:02}"


def now():
    return datetime.now(UTC)


class Product(db.Model):
    sku: Mapped[str] = mapped_column(String(40), primary_key=True)
    name: Mapped[str] = mapped_column(String(100))
    description: Mapped[str] = mapped_column(Text, default="")
    cents: Mapped[int]


class Order(db.Model):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    # The order's page shows an email address, so its URL must not be guessable.
    token: Mapped[str] = mapped_column(String(32), unique=True, default=lambda: secrets.token_hex(16))
    email: Mapped[str] = mapped_column(String(254))
    sku: Mapped[str] = mapped_column(ForeignKey("product.sku"))
    quantity: Mapped[int]
    cents: Mapped[int] = mapped_column(BigInteger)
    placed_at: Mapped[datetime] = mapped_column(DateTime(timezone=True), default=now, index=True)

    product: Mapped[Product] = relationship()
    receipt: Mapped[Receipt | None] = relationship()


class Receipt(db.Model):
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"), primary_key=True)
    text: Mapped[str] = mapped_column(Text)


class DailyReport(db.Model):
    day: Mapped[date] = mapped_column(primary_key=True)
    orders: Mapped[int]
    cents: Mapped[int] = mapped_column(BigInteger)


class ProductImport(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    rows: Mapped[int]
    state: Mapped[str] = mapped_column(String(20), default="running")  # then done or cancelled
    group_id: Mapped[str | None] = mapped_column(String(200))  # of the jobs that save its chunks
