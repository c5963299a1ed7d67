import signal

from tests.servers.server import Server, find_program


class PgBouncer(Server):
    """Pools every database of `postgres` in transaction mode. Keywords are PgBouncer settings."""

    stop_signal = signal.SIGKILL  # it has nothing to save, and its gentler signals differ between releases
    refuses_root = True

    def __init__(self, postgres, **settings):
        super().__init__(**settings)
        self.postgres = postgres

    def url_for(self, postgres_url):
        """The same database, reached through the pooler."""
        return postgres_url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def prepare(self):
        settings = {
            "listen_addr": self.host,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            "max_client_conn": 300,
            # Hands each transaction another backend, so that reliance on session state shows.
            "server_round_robin": 1,
            **self.settings,
        }
        lines = [
            "[databases]",
            f"* = host={self.postgres.host} port={self.postgres.port} user=postgres",
            "[pgbouncer]",
            *(f"{name} = {value}" for name, value in settings.items()),
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        (self.folder / "pgbouncer.ini").chmod(0o644)

    def command(self):
        return [find_program("pgbouncer"), "pgbouncer.ini"]
