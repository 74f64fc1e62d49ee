import pytest

from fedps.dp import discovery


@pytest.fixture(autouse=True)
def fixed_salt(monkeypatch):
    """Under a fresh salt, two names of one length collide once in 16,384 fits."""
    monkeypatch.setattr(discovery, "_fresh_salt", lambda _: b"tests")
