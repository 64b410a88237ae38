import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def _only_in_a_namespace():
    """These tests run `ray stop`, which kills by name, and start heads that would call out."""
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.exit("Run these with `make test-cluster`, which isolates them.")
