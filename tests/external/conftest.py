"""Fixtures of the external tests, which need more than Rust: see docs/development.md."""

from contextlib import ExitStack

import pytest
from control_plane import ControlPlane
from support import Postgres, Registry, SdkAgent


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_registry(stack):
    """Starts a node that ends with the test. Keyword arguments are its settings."""
    return lambda **settings: stack.enter_context(Registry(**settings))


@pytest.fixture
def registry(start_registry):
    """A node that reaches loopback agents, and probes and crawls them every second."""
    return start_registry(egress="127.0.0.0/8", probe_interval="1s", crawl_interval="1s")


@pytest.fixture
def start_agent(stack):
    """Starts an agent on an official SDK that ends with the test."""
    return lambda *arguments, **options: stack.enter_context(SdkAgent(*arguments, **options))


@pytest.fixture
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def cluster():
    """One Kubernetes control plane for all tests. Each test keeps to namespaces of its own."""
    with ControlPlane() as cluster:
        yield cluster


@pytest.fixture
def start_watcher(cluster, start_registry, monkeypatch):
    """Starts a node that reaches loopback agents and the cluster, by default as its admin."""

    def start(kubeconfig=None, **settings):
        monkeypatch.setenv("KUBECONFIG", kubeconfig or cluster.admin_config)
        return start_registry(**{"egress": "127.0.0.0/8"} | settings)

    return start
