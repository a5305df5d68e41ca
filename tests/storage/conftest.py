import pytest
from servers import Proxy, s3_server


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def proxy(s3):
    with Proxy(s3.url) as server:
        yield server


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("shardfeed._storage.remote.connection.FIRST_PAUSE", 0.001)
