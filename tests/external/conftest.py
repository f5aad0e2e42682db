"""Fixtures of the external tests, which need more than Rust: see docs/development.md."""

from contextlib import ExitStack

import pytest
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
