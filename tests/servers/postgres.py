import os
import secrets
import signal
from contextlib import contextmanager

import psycopg

from tests.servers.server import Server, find_program


def _program(name):
    if folder := os.environ.get("POSTGRES_BIN"):  # another version than the system's newest
        return os.path.join(folder, name)
    return find_program(name, "/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")


class Postgres(Server):
    """Keywords are server settings, such as `fsync="off"`. Durability is on unless they turn it off."""

    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave
    refuses_root = True

    @property
    def url(self):
        return self.url_of("postgres")

    def url_of(self, database):
        return f"postgresql://postgres@{self.host}:{self.port}/{database}"

    def prepare(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self.run(_program("initdb"), *options, "data")

    def command(self):
        settings = {
            "listen_addresses": self.host,
            "port": self.port,
            "unix_socket_directories": self.folder,
            "max_connections": 300,
            "max_prepared_transactions": 20,
            "dynamic_shared_memory_type": "mmap",  # in our folder, so a kill leaves nothing in /dev/shm
            **self.settings,
        }
        return [
            _program("postgres"),
            "-D",
            "data",
            *(f"--{name}={value}" for name, value in settings.items()),
        ]

    def answers(self):
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def execute(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url_of(name)

    @contextmanager
    def database(self):
        """The URL of a new, empty database, which is dropped afterwards."""
        url = self.create_database()
        try:
            yield url
        finally:
            self.start().execute(f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")

    def close(self):
        # An immediate shutdown, unlike a kill, gives the System V memory segment back.
        if self.running:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
        super().close()
