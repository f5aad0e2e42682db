"""nginx in front of several nodes. It gives each request to the next node, and never repeats one."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support import Registry, eventually

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    upstream nodes { SERVERS }
    server {
        listen 127.0.0.1:PORT;
        location / { proxy_pass http://nodes; proxy_http_version 1.1; proxy_next_upstream off; }
    }
}
"""


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def balancer(
    port: int, nodes: list[Registry], prefix: str = "", tls: tuple[Path, Path] | None = None
) -> Iterator[None]:
    """It strips `prefix` from each path. `tls` is a certificate and its key."""
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert nginx, "nginx is not installed"
    servers = " ".join(f"server {node.settings['listen']};" for node in nodes)
    listen = f"{port} ssl; ssl_certificate {tls[0]}; ssl_certificate_key {tls[1]}" if tls else str(port)
    configuration = CONFIGURATION.replace("SERVERS", servers).replace("PORT", listen)
    if prefix:
        configuration = configuration.replace("/ { proxy_pass http://nodes;", prefix + "/ { proxy_pass http://nodes/;")
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "nginx.conf").write_text(configuration)
        with subprocess.Popen([nginx, "-e", "stderr", "-p", folder, "-c", "nginx.conf"]) as process:
            try:
                eventually(lambda: listens(port), "nginx listens")
                yield
            finally:
                process.terminate()
