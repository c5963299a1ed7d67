"""The schema steps, and their Alembic include."""
