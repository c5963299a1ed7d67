"""Add the task queue"""

import potatoq_sa.migrations
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade():
    potatoq_sa.migrations.upgrade(op, from_=0, to=1)


def downgrade():
    potatoq_sa.migrations.downgrade(op, from_=1, to=0)
