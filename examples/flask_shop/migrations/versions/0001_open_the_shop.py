"""Open the shop"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

PRODUCTS = [
    ("adirondack-blue", "Adirondack Blue", "Purple all the way through, even after roasting.", 950),
    ("fingerling", "Fingerling", "Slim, nutty and firm. Halve them and fry in butter.", 1100),
    ("kennebec", "Kennebec", "Pale and thin-skinned. The one for fries.", 650),
    ("red-norland", "Red Norland", "Waxy, so it keeps its shape in a salad.", 700),
    ("russet", "Russet", "Big and floury, and made for baking.", 550),
    ("yukon-gold", "Yukon Gold", "Buttery yellow flesh, for the best mash.", 800),
]


def upgrade():
    product = op.create_table(
        "product",
        sa.Column("sku", sa.String(length=40), nullable=False),
        sa.Column("name", sa.String(length=100), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("cents", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("sku"),
    )
    op.create_table(
        "orders",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("token", sa.String(length=32), nullable=False),
        sa.Column("email", sa.String(length=254), nullable=False),
        sa.Column("sku", sa.String(length=40), nullable=False),
        sa.Column("quantity", sa.Integer(), nullable=False),
        sa.Column("cents", sa.BigInteger(), nullable=False),
        sa.Column("placed_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["sku"],
            ["product.sku"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("token"),
    )
    with op.batch_alter_table("orders", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_orders_placed_at"), ["placed_at"], unique=False)

    op.create_table(
        "receipt",
        sa.Column("order_id", sa.Integer(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["order_id"],
            ["orders.id"],
        ),
        sa.PrimaryKeyConstraint("order_id"),
    )
    op.bulk_insert(product, [dict(zip(product.c.keys(), row, strict=True)) for row in PRODUCTS])


def downgrade():
    op.drop_table("receipt")
    with op.batch_alter_table("orders", schema=None) as batch_op:
        batch_op.drop_index(batch_op.f("ix_orders_placed_at"))

    op.drop_table("orders")
    op.drop_table("product")
