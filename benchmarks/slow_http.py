"""A loopback HTTP server that answers after 200 ms, and the call that jobs make to it."""

import asyncio
import os
import socket
import sys
from functools import cache

import aiohttp
import uvloop

from benchmarks import starts

URL_VARIABLE = "BENCHMARK_HTTP_URL"
WAIT = 0.2


@cache
def client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)


async def call(number: int) -> None:
    async with client().get(os.environ[URL_VARIABLE]) as response:
        await response.read()
    starts.record(number)


class _SlowReply(asyncio.Protocol):
    """As little work as a server can do, since it shares the cores with the worker."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert hasattr(transport, "write")
        self._write = transport.write

    def data_received(self, data: bytes) -> None:
        if data.endswith(b"\r\n\r\n"):
            asyncio.get_running_loop().call_later(WAIT, self._write, b"HTTP/1.1 204 No Content\r\n\r\n")


async def _serve(listener: socket.socket) -> None:
    server = await asyncio.get_running_loop().create_server(_SlowReply, sock=listener, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
