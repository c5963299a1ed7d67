"""A TCP proxy that makes the network between a client and one of our servers fail."""

import socket
import threading
from contextlib import suppress

from tests.servers.server import HOST, free_port


class Proxy:
    """`with Proxy(server) as proxy:` then connect to `proxy.url_for(url)`."""

    host = HOST

    def __init__(self, server):
        self.server = server
        self.port = free_port()
        self._lock = threading.Lock()
        self._links = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._trap = None
        self._listener = None

    def url_for(self, url):
        return url.replace(f":{self.server.port}", f":{self.port}", 1)

    def start(self):
        if self._listener is None:
            self._listener = socket.create_server((self.host, self.port))
            self._acceptor = _in_background(self._accept, self._listener)
        return self

    def stop(self):
        """Close every connection, and refuse new ones until `start()`."""
        listener, self._listener = self._listener, None
        if listener is not None:
            socket.create_connection((self.host, self.port)).close()  # wakes accept()
            self._acceptor.join()
            listener.close()
        self.cut()
        self.restore()

    def cut(self):
        """Close the open connections. New ones work."""
        with self._lock:
            for link in self._links:
                link.cut()

    def blackhole(self):
        """Pass nothing on, not even a close, until `restore()`. New connections open and hear nothing."""
        self._flowing.clear()

    def restore(self):
        self._flowing.set()

    def drop_reply_to(self, statement):
        """Let the next request containing these bytes through, then cut its connection in place of the reply.

        Returns an Event that is set once that has happened. A prepared statement's text is sent only once.
        """
        dropped = threading.Event()
        self._trap = (statement, dropped)
        return dropped

    def _accept(self, listener):
        while True:
            client, _ = listener.accept()
            if self._listener is not listener:
                client.close()
                return
            try:
                link = _Link(client, socket.create_connection((self.server.host, self.server.port)))
            except OSError:
                client.close()
                continue
            with self._lock:
                self._links.add(link)
            _in_background(self._serve, link)

    def _serve(self, link):
        replies = _in_background(self._pass_replies, link)
        self._pass_requests(link)
        replies.join()
        with self._lock:
            self._links.remove(link)
        link.client.close()
        link.server.close()

    def _pass_requests(self, link):
        tail = b""  # a statement may be split between two reads
        with suppress(OSError):
            while chunk := self._receive(link.client):
                with self._lock:
                    if self._trap and self._trap[0] in _last(tail, len(self._trap[0]) - 1) + chunk:
                        link.dropped, self._trap = self._trap[1], None
                link.server.sendall(chunk)
                tail = chunk
        link.cut()

    def _pass_replies(self, link):
        with suppress(OSError):
            while chunk := self._receive(link.server):
                if link.dropped:
                    link.dropped.set()
                    break
                link.client.sendall(chunk)
        link.cut()

    def _receive(self, end):
        try:
            return end.recv(65536)
        finally:
            self._flowing.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()


class _Link:
    """One client's connection, and ours to the server on its behalf."""

    def __init__(self, client, server):
        self.client = client
        self.server = server
        self.dropped = None
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _last(data, count):
    return data[max(len(data) - count, 0) :]


def _in_background(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread
