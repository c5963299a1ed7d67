import socket

from tests.servers.server import Server, find_program


class Redis(Server):
    """Keeps nothing across a restart, unless a keyword such as `appendonly="yes"` says so."""

    @property
    def url(self):
        return f"redis://{self.host}:{self.port}/0"

    def command(self):
        settings = {"bind": self.host, "port": self.port, "save": "", **self.settings}
        words = [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", value)]
        return [find_program("redis-server"), *words]

    def answers(self):
        try:
            with socket.create_connection((self.host, self.port)) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(100).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False
