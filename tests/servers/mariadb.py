import getpass
import os
import secrets
from contextlib import contextmanager, suppress

import pymysql

from tests.servers.server import MissingProgram, Server, find_program


class MariaDB(Server):
    """Keywords are server settings, such as `innodb_flush_log_at_trx_commit=0`."""

    def url_of(self, database):
        return f"mysql+pymysql://root@{self.host}:{self.port}/{database}"

    def prepare(self):
        self.initialize(find_program("mariadb-install-db"), "--auth-root-authentication-method=normal")

    def initialize(self, program, option):
        self.run(program, *self._storage(), option)

    def program(self):
        return find_program("mariadbd")

    def command(self):
        settings = {
            "bind_address": self.host,
            "port": self.port,
            "socket": self.folder / "socket",
            "pid_file": self.folder / "pid",
            "character_set_server": "utf8mb4",
            "max_connections": 300,
            **self.settings,
        }
        return [self.program(), *self._storage(), *(f"--{name}={value}" for name, value in settings.items())]

    def _storage(self):
        # A starting server deletes the temporary tables in its tmpdir, even those of another server.
        folders = [f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        return ["--no-defaults", f"--user={getpass.getuser()}", *folders]

    def answers(self):
        try:
            self.execute("SELECT 1")
        except pymysql.OperationalError:
            return False
        return True

    def execute(self, statement):
        with (
            pymysql.connect(host=self.host, port=self.port, user="root", autocommit=True) as connection,
            connection.cursor() as cursor,
        ):
            cursor.execute(statement)
            return cursor.fetchall()

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url_of(name)

    @contextmanager
    def database(self):
        """The URL of a new, empty database, which is dropped afterwards."""
        url = self.create_database()
        name = url.rpartition("/")[2]
        try:
            yield url
        finally:
            clients = f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"
            for (client,) in self.start().execute(clients):
                with suppress(pymysql.OperationalError):  # it has left by itself
                    self.execute(f"KILL {client}")
            self.execute(f"DROP DATABASE IF EXISTS {name}")


class MySQL(MariaDB):
    """Oracle's server. Give `program`, or set MYSQLD, where the `mysqld` on PATH is MariaDB's."""

    def __init__(self, program=None, **settings):
        super().__init__(**{"mysqlx": "OFF", **settings})
        self._program = program or os.environ.get("MYSQLD", "mysqld")

    def prepare(self):
        self.initialize(self.program(), "--initialize-insecure")

    def program(self):
        found = find_program(self._program)
        if os.path.realpath(found).endswith("mariadbd"):
            raise MissingProgram("Oracle's mysqld is not installed (or set MYSQLD to its path)")
        return found
