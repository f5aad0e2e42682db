"""The other proxies that stand in front of the constant agent of servers/agent.rs."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from processes import Server, free_port, running

# As the gateway does, it has a worker for each core, keeps its connections to the agent, and logs each call to a file.
NGINX = """
daemon off; worker_processes auto; pid {folder}/pid; error_log stderr;
events {{ worker_connections 1024; }}
http {{
  access_log {folder}/access.log; client_body_temp_path {folder}; proxy_temp_path {folder};
  fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
  keepalive_requests 10000000;
  upstream agent {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 10000000; }}
  server {{
    listen 127.0.0.1:{port} reuseport;
    location / {{ proxy_pass http://agent; proxy_http_version 1.1; proxy_set_header Connection ""; }}
  }}
}}
"""

HAPROXY = """
global
  log stdout format raw local0
defaults
  mode http
  log global
  option httplog
  http-reuse always
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen agent
  bind 127.0.0.1:{port}
  server agent 127.0.0.1:{upstream}
"""
LITELLM_KEY = "sk-key-of-the-benchmarks"
# Each of these lists would be downloaded.
LITELLM_LISTS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


@contextmanager
def proxy(command: list[str], port: int, path: str, env: dict[str, str] | None = None) -> Iterator[Server]:
    """It is ready once it answers at `path`."""
    with running(command, env) as (process, log):
        try:
            server = Server(process, log, port, 0)
            server.wait_until(f"{command[0]} answers", lambda: server.call("GET", path))
            yield server
        finally:
            # Only a master that is asked to stop takes its workers along.
            process.terminate()
            process.wait()


@contextmanager
def configured(command: list[str], template: str, upstream: Server) -> Iterator[Server]:
    """`command` gets the path of the filled `template` as its last argument."""
    with tempfile.TemporaryDirectory() as folder:
        port, config = free_port(), Path(folder) / "proxy.conf"
        config.write_text(template.format(folder=folder, port=port, upstream=upstream.port))
        with proxy([*command, str(config)], port, "/v1/resolve?agent=agent-0") as server:
            yield server


def nginx(upstream: Server) -> AbstractContextManager[Server]:
    return configured([os.environ.get("NGINX_BIN", "nginx"), "-e", "stderr", "-c"], NGINX, upstream)


def haproxy(upstream: Server) -> AbstractContextManager[Server]:
    return configured([os.environ.get("HAPROXY_BIN", "haproxy"), "-db", "-f"], HAPROXY, upstream)


@contextmanager
def litellm(upstream: Server) -> Iterator[Server]:
    """Its A2A gateway at /a2a/constant, with a worker for each core, and without a database, telemetry or downloads."""
    env = dict(os.environ) | {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LISTS}
    env |= {"LITELLM_TELEMETRY_DISABLED": "true", "HF_HUB_OFFLINE": "1"}
    card = {"name": "constant", "url": f"http://127.0.0.1:{upstream.port}/agent/constant", "protocolVersion": "1.0"}
    agents = [{"agent_name": "constant", "agent_card_params": card}]
    with tempfile.TemporaryDirectory() as folder:
        port, config = free_port(), Path(folder) / "litellm.yaml"
        config.write_text(json.dumps({"agents": agents, "general_settings": {"master_key": LITELLM_KEY}}))
        command = [os.environ.get("LITELLM_BIN", "litellm"), "--config", str(config), "--host", "127.0.0.1"]
        command += ["--port", str(port), "--num_workers", str(os.cpu_count())]
        with proxy(command, port, "/health/liveliness", env) as server:
            yield server
