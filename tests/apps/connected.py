"""An app that uses an engine of its own, with no bound session, as it is imported."""

import os

from sqlalchemy import create_engine, make_url, text

from potatoq_sa import Potatoq

app = Potatoq("connected")
engine = create_engine(make_url(os.environ["POTATOQ_DATABASE"]).set(drivername="postgresql+psycopg"))


def backend():
    with engine.connect() as connection:
        return connection.scalar(text("SELECT pg_backend_pid()"))


FROM_IMPORT = backend()


@app.task
def backends():
    return [FROM_IMPORT, backend()]
