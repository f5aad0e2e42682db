"""A webhook's receiver, which verifies each message with the official library of Standard Webhooks."""

import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from standardwebhooks import Webhook, WebhookVerificationError
from support import Registry


class Receiver(ThreadingHTTPServer):
    """`taken` has the id and the event of each message that it accepted. `is_up` decides on each attempt."""

    def __init__(self, host: str, is_up: Callable[[], bool] = lambda: True) -> None:
        super().__init__((host, 0), Handler)
        self.url, self.is_up = f"http://{host}:{self.server_port}/hook", is_up
        self.secret = ""
        self.taken: list[tuple[str, Any]] = []
        self.unverified = 0

    def subscribe(self, node: Registry, **more: Any) -> None:
        self.secret = node.call("POST", "/v1/webhooks", {"url": self.url, **more})["secret"]

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        body, status = self.rfile.read(int(self.headers["content-length"])), 503
        try:
            event = Webhook(self.server.secret).verify(body, dict(self.headers))
            if self.server.is_up():
                self.server.taken.append((self.headers["webhook-id"], event))
                status = 204
        except WebhookVerificationError:
            self.server.unverified += 1
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass
