"""Loaded by `import alembic` in every project that has us installed."""


def setup(plugin: object) -> None:
    pass
