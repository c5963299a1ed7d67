import getpass
import os
import secrets
from contextlib import contextmanager, suppress
from types import MappingProxyType

import pymysql

from potatoq_sa.store.tables import SCHEMA_VERSION, metadata
from tests.servers.server import MissingProgram, Server, find_program

# What is committed still outlives the server's process, though not the machine.
_LAZY_INNODB = {
    "innodb_flush_log_at_trx_commit": 2,
    "innodb_flush_method": "nosync",
    "innodb_doublewrite": 0,
    "innodb_file_per_table": 0,
}


class MariaDB(Server):
    """Keywords are server settings, such as `innodb_flush_log_at_trx_commit=0`."""

    WITHOUT_SYNCING = MappingProxyType({**_LAZY_INNODB, "debug_no_sync": 1})

    def __init__(self, **settings):
        super().__init__(**settings)
        self._spare = []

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

    def execute(self, *statements):
        """Returns the rows of the last."""
        place = {"host": self.host, "port": self.port, "user": "root", "ssl_disabled": True}
        with pymysql.connect(**place, autocommit=True) as connection, connection.cursor() as cursor:
            for statement in statements:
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
        try:
            yield url
        finally:
            self.execute(f"DROP DATABASE IF EXISTS {self._vacate(url)}")

    @contextmanager
    def recycled_database(self):
        """The URL of a database with no data, which may have the queue's tables from an earlier test."""
        url = self._spare.pop() if self._spare else self.create_database()
        try:
            yield url
        finally:
            name = self._vacate(url)
            found = {table for (table,) in self.execute(f"SHOW TABLES FROM {name}")}
            ours = metadata.tables.keys()
            if found >= ours and self.execute(f"SELECT step FROM {name}.potatoq_version") == (
                (SCHEMA_VERSION,),
            ):
                self.execute(
                    f"USE {name}",
                    "SET foreign_key_checks = 0",
                    *(f"DROP TABLE `{table}`" for table in found - ours),
                    *(f"DELETE FROM {table}" for table in ours - {"potatoq_jobs", "potatoq_version"}),
                    "TRUNCATE potatoq_jobs",  # which also starts `seq` again
                )
                self._spare.append(url)
            else:
                self.execute(f"DROP DATABASE {name}")

    def _vacate(self, url):
        """Disconnect the database's clients, and return its name."""
        name = url.rpartition("/")[2]
        clients = f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"
        for (client,) in self.start().execute(clients):
            with suppress(pymysql.OperationalError):  # it has left by itself
                self.execute(f"KILL {client}")
        return name


class MySQL(MariaDB):
    """Oracle's server. Give `program`, or set MYSQLD, where the `mysqld` on PATH is MariaDB's."""

    WITHOUT_SYNCING = MappingProxyType({**_LAZY_INNODB, "sync_binlog": 0, "performance_schema": "OFF"})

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
