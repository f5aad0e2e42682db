"""A TCP link between one node and PostgreSQL, which a test can break in the ways that networks break."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Self

from support import Postgres


@dataclass(eq=False)
class Connection:
    ends: list[asyncio.StreamWriter]
    silent: bool

    def close(self) -> None:
        for end in self.ends:
            end.close()


class Link:
    def __init__(self, postgres: Postgres) -> None:
        self.target = postgres.port
        self.connections: set[Connection] = set()
        self.frozen = False
        # Seconds by which every answer is delayed.
        self.round_trip = 0.0
        # What to do to the next commit of a change: "lose the answer" or "freeze".
        self.at_commit: str | None = None
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self.server = self.loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"postgres://postgres@127.0.0.1:{self.server.sockets[0].getsockname()[1]}/postgres"
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        async def end() -> None:
            self.server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self.cut()
        asyncio.run_coroutine_threadsafe(end(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    def cut(self) -> None:
        """Closes every connection. New ones work."""
        for connection in self.connections.copy():
            self.loop.call_soon_threadsafe(connection.close)

    def freeze(self) -> None:
        """Makes every connection drop what it is sent, for good and without closing. So do new ones, until `thaw`."""
        self.frozen = True
        for connection in self.connections.copy():
            connection.silent = True

    def thaw(self) -> None:
        self.frozen = False

    async def _serve(self, from_node: asyncio.StreamReader, to_node: asyncio.StreamWriter) -> None:
        connection = Connection([to_node], self.frozen)
        self.connections.add(connection)
        try:
            from_database, to_database = await asyncio.open_connection("127.0.0.1", self.target)
            connection.ends.append(to_database)
            await asyncio.gather(
                self._pass(connection, from_node, to_database), self._pass(connection, from_database, to_node)
            )
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            connection.close()
            self.connections.discard(connection)

    async def _pass(self, connection: Connection, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        holds_change = False
        while data := await source.read(1 << 16):
            fault = None
            # The statement may be prepared already, but a change's record is always sent.
            holds_change |= sink is connection.ends[1] and b'"subject":' in data
            if holds_change and b"COMMIT" in data and not connection.silent:
                fault, self.at_commit, holds_change = self.at_commit, None, False
            if fault == "freeze":
                self.freeze()
            if sink is connection.ends[0]:
                await asyncio.sleep(self.round_trip)
            if not connection.silent:
                sink.write(data)
            if fault == "lose the answer":
                break
        if not connection.silent:
            connection.close()
