from alembic import context
from potatoq_sa.migrations import include

from shop import app
from shop.models import db

target_metadata = include(db.metadata)

with app.app_context(), db.engine.connect() as connection:
    context.configure(connection, target_metadata=target_metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()
