"""What a run of days meets: tokens that end, throttling, rationed calls, and redirects."""

import asyncio
import datetime
import email.utils
import gzip
import json
import re
import time

import fsspec
import numpy as np
import pytest
from servers import SECRET, Hub, Proxy, Server, WebServer, gcs_server

import shardfeed as sf
from shardfeed._storage.remote.runtime import runtime

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).random((40, 40_000), np.float32)  # Large enough to be fetched one by one.


@pytest.fixture
def web(tmp_path):
    sf.convert({"x": X}, tmp_path / "d", shard_bytes="2MiB")
    with WebServer(tmp_path / "d") as server:
        yield server


@pytest.fixture
def pauses(monkeypatch):
    """Those of the requests, which take no time."""
    seen, sleep = [], asyncio.sleep
    monkeypatch.setattr("shardfeed._storage.remote.connection.FIRST_PAUSE", 0.1)
    monkeypatch.setattr("shardfeed._storage.remote.connection._WARNING_SECONDS", 0)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: seen.append(seconds) or sleep(0))
    yield seen
    runtime().quiet_until.clear()  # A later server may get the same port.


def assert_epoch(dataset):
    rows = np.concatenate([batch["x"] for batch in dataset.loader(1, shuffle=True)])
    assert np.array_equal(rows[np.argsort(rows[:, 0])], X[np.argsort(X[:, 0])])


def test_minutes_of_throttling_are_sat_out_with_a_warning_but_not_for_ever(web, pauses):
    with Proxy(web.url) as proxy:
        dataset = sf.open(proxy.url)
        dataset[0]  # It opens the shard, so that each later read is one request.
        proxy.fail(503, times=30)
        with pytest.warns(sf.ShardfeedWarning, match="is throttling: .*503"):
            assert np.array_equal(dataset[3]["x"], X[3])
        assert sum(pauses) > 300 and max(pauses) <= 30
        pauses.clear()
        proxy.fail(429, times=1000)
        with pytest.warns(sf.ShardfeedWarning), pytest.raises(sf.SourceError, match=r"429.*PATIENCE"):
            dataset[3]
        assert 850 < sum(pauses) <= 900


@pytest.mark.parametrize("form", ["seconds", "date", "RateLimit"])
def test_the_wait_that_a_server_asks_for_holds_for_every_request(web, pauses, form):
    with Proxy(web.url) as proxy:
        dataset = sf.open(proxy.url)
        dataset[0]  # It opens the shard, so that each later read is one request.
        headers = {
            "Retry-After": 120
            if form == "seconds"
            else email.utils.formatdate(time.time() + 121, usegmt=True)
        }
        proxy.fail(429, headers={"RateLimit": '"resolvers";r=0;t=120'} if form == "RateLimit" else headers)
        with pytest.warns(sf.ShardfeedWarning, match="Trying again in 1[12]. s"):
            dataset[3]
        dataset[4]  # The clock has not moved, so the wait is not over.
        assert len(pauses) == 2 and all(100 < pause <= 121 for pause in pauses)
        proxy.fail(429, headers={"Retry-After": 86_400})
        with pytest.raises(sf.SourceError, match="asks for a wait of 86,400 s"):
            dataset[3]


def test_a_loader_closes_while_it_is_throttled(web):
    with Proxy(web.url) as proxy:
        batches = iter(sf.open(proxy.url).loader(1, buffer_bytes="1MiB", threads=2))
        next(batches)
        proxy.fail(503, times=10**9)
        time.sleep(0.1)
        batches.close()


def test_a_single_401_is_no_absent_file_and_no_end(web):
    with Proxy(web.url) as proxy:
        proxy.fail(401, matching="shardfeed.json")
        dataset = sf.open(proxy.url)
        assert dataset.schema["x"] == sf.Fixed("float32", (40_000,)) and proxy.bytes_sent("tfrecord") < 1000
        proxy.fail(401)
        assert_epoch(dataset)
        proxy.requests.clear()
        proxy.fail(401, times=100)
        with pytest.raises(sf.SourceError, match=r"401.*credentials"):
            dataset[0]
        assert len(proxy.requests) == 3


def test_google_tokens_are_renewed_after_a_failure_and_after_a_401():
    pytest.importorskip("gcp_storage_emulator")
    from google.auth import credentials, exceptions

    class Hourly(credentials.Credentials):
        faults, renewals = (), 0

        def refresh(self, request):
            if self.faults:
                raise self.faults.pop()
            self.renewals += 1
            now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
            self.token, self.expiry = f"dummy-{self.renewals}", now + datetime.timedelta(hours=1)

    with gcs_server() as options, Proxy(options["endpoint_url"]) as proxy:
        sf.convert({"id": np.arange(9)}, "gs://bucket/d", storage_options=options)
        token = Hourly()
        dataset = sf.open(
            "gs://bucket/d", storage_options=options | {"endpoint_url": proxy.url, "token": token}
        )
        token.faults = [exceptions.RefreshError("no answer"), exceptions.TransportError("no route")]
        token.expiry, before = datetime.datetime(2000, 1, 1), token.renewals
        assert dataset[5]["id"] == 5 and token.renewals == before + 1
        proxy.fail(401, matching="alt=media")
        assert dataset[6]["id"] == 6 and token.renewals == before + 2
        token.faults, token.expiry = [exceptions.RefreshError("revoked")] * 99, datetime.datetime(2000, 1, 1)
        with pytest.raises(sf.SourceError, match=r"could not be renewed \(revoked\)"):
            dataset[7]


class Issuer(Server):
    """Hands out dummy keys, as a container's agent and as STS do. They end so soon that each use renews them."""

    failures = issued = 0

    def answer(self, handler):
        if self.failures:
            self.failures -= 1
            error = b"<ErrorResponse><Error><Code>IDPCommunicationError</Code></Error></ErrorResponse>"
            return handler.reply(400, error)
        self.issued += 1
        ending = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
        keys = {
            "AccessKeyId": f"DUMMY{self.issued}",
            "SecretAccessKey": SECRET,
            "Expiration": ending.isoformat(),
        }
        if handler.command == "GET":
            return handler.reply(200, json.dumps(keys | {"Token": "dummy"}).encode())
        text = "".join(
            f"<{name}>{value}</{name}>" for name, value in (keys | {"SessionToken": "dummy"}).items()
        )
        for name in ("Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse"):
            text = f"<{name}>{text}</{name}>"
        handler.reply(200, text.encode())


@pytest.mark.parametrize(("source", "through_botocore"), [("container", True), ("role", False)])
def test_s3_keys_are_renewed_after_a_failure_and_a_401_is_no_end(
    s3, proxy, source, through_botocore, tmp_path, monkeypatch
):
    url = f"{s3.new_bucket()}/d"
    sf.convert({"id": np.arange(9)}, url, storage_options=s3.options())
    monkeypatch.setattr("shardfeed._storage.remote.s3._RESIGN_SECONDS", 0)
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    (tmp_path / "token").write_text("dummy")
    with Issuer() as issuer:
        role = {
            "ROLE_ARN": "arn:aws:iam::123456789012:role/dummy",
            "WEB_IDENTITY_TOKEN_FILE": tmp_path / "token",
        }
        settings = role if source == "role" else {"CONTAINER_CREDENTIALS_FULL_URI": issuer.url}
        for name, value in (settings | {"ENDPOINT_URL": issuer.url, "MAX_ATTEMPTS": 1}).items():
            monkeypatch.setenv(f"AWS_{name}", str(value))
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        options = {"endpoint_url": proxy.url} | (
            {"client_kwargs": {"verify": True}} if through_botocore else {}
        )

        issuer.failures = 4  # More than botocore itself tries.
        dataset = sf.open(url, storage_options=options)
        issuer.failures = 4
        assert dataset[5]["id"] == 5 and not issuer.failures
        assert f"DUMMY{issuer.issued}" in repr(proxy.requests[-1])
        proxy.requests.clear()
        proxy.fail(401)
        assert dataset[6]["id"] == 6 and len(proxy.requests) == 2
        proxy.fail(401, matching="HEAD .*shardfeed.json")
        assert sf.open(url, storage_options=options).schema == dataset.schema
        issuer.failures = 999
        with pytest.raises(sf.SourceError, match=r"could not be renewed.*9 attempts"):
            dataset[7]


@pytest.mark.parametrize("scheme", ["hf", "http"])
def test_the_hub_is_asked_once_for_each_file_and_its_token_stays_there(web, scheme, tmp_path, monkeypatch):
    web.query = "sig=1"
    with Hub(web.root, web) as hub:
        url, options = (
            f"{hub.url}/datasets/me/d/resolve/main",
            {"headers": {"Authorization": "Bearer hf_dummy"}},
        )
        if scheme == "hf":
            for name, value in {
                "HF_ENDPOINT": hub.url,
                "HF_HOME": tmp_path,
                "HF_HUB_DISABLE_TELEMETRY": 1,
            }.items():
                monkeypatch.setenv(name, str(value))
            constants = pytest.importorskip("huggingface_hub.constants")
            for name, value in {
                "HF_HUB_OFFLINE": False,
                "HF_HUB_DISABLE_TELEMETRY": True,
                "ENDPOINT": hub.url,
                # Made from the endpoint at import, which an earlier test may have caused.
                "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            }.items():
                monkeypatch.setattr(constants, name, value)
            url, options = "hf://datasets/me/d", {"endpoint": hub.url, "token": "hf_dummy"}
        dataset, files = sf.open(url, storage_options=options), len(list(web.root.iterdir()))
        assert len(hub.requests) <= files + 5
        for web.query in ("sig=1", "sig=2"):  # The first signature runs out.
            hub.requests.clear()
            web.requests.clear()
            assert_epoch(dataset)
            assert len(hub.requests) <= files and web.bytes_sent() < 1.01 * X.nbytes
        assert all(
            request.headers.get("Authorization") or request.headers["authorization"]
            for request in hub.requests
        )
        assert "hf_dummy" not in repr(web.requests)
        sf.convert({"x": X[::-1]}, web.root, shard_bytes="2MiB", overwrite=True)
        web.query = "sig=3"
        with pytest.raises(sf.SourceError, match="has changed"):
            dataset[0]
        assert np.array_equal(sf.open(url, storage_options=options)[0]["x"], X[-1])


def test_a_store_that_reads_ahead_by_habit_fetches_only_what_is_asked(web):
    from fsspec.spec import AbstractBufferedFile

    fetched = []

    class Buffered(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append(end - start)
            return (web.root / self.path.rpartition("/")[2]).read_bytes()[start:end]

    class Habitual(fsspec.AbstractFileSystem):
        protocol = "habitual"

        def ls(self, path, detail=True, **_):
            files = web.root.iterdir() if self._strip_protocol(path) == "d" else ()
            return [{"name": f"d/{file.name}", "size": file.stat().st_size, "type": "file"} for file in files]

        def _open(self, path, mode="rb", block_size=None, **options):
            return Buffered(self, path, mode, block_size, **options)

    fsspec.register_implementation("habitual", Habitual, clobber=True)
    assert_epoch(sf.open("habitual://d"))
    assert X.nbytes < sum(fetched) < 1.01 * X.nbytes


def test_other_peoples_gzip_is_fetched_about_once_or_says_so(web, tmp_path, monkeypatch):
    (tmp_path / "z").mkdir()
    for shard in web.root.glob("*.tfrecord"):
        (tmp_path / "z" / f"{shard.name}.gz").write_bytes(gzip.compress(shard.read_bytes(), 1))
    with WebServer(tmp_path / "z") as server:
        assert_epoch(sf.open(server.url))
        size = sum(path.stat().st_size for path in server.root.iterdir())
        assert server.bytes_sent() < 1.02 * size
        with pytest.warns(sf.ShardfeedWarning, match="up to 4 times a rank's share"):
            sf.open(server.url).loader(1, rank=0, world_size=4)
        monkeypatch.setenv("SHARDFEED_CACHE", str(tmp_path / "full"))
        monkeypatch.setenv("SHARDFEED_CACHE_BYTES", "0")
        dataset = sf.open(server.url)
        server.requests.clear()
        with pytest.warns(sf.ShardfeedWarning, match="fetches it twice or more"):
            assert_epoch(dataset)
        assert server.bytes_sent() > 1.5 * size


@pytest.mark.parametrize("share", [0.5, 0.1, 0.003])
def test_a_random_split_says_what_it_will_fetch(tmp_path, share):
    sf.convert({"x": X.reshape(-1, 50)}, tmp_path / "d")
    with WebServer(tmp_path / "d") as web:
        part = sf.open(web.url).split(1 - share, share)[1]
        with pytest.warns(sf.ShardfeedWarning, match="scattered") as seen:
            loader = part.loader(64)
        said = float(re.search(r"about ([\d.]+) times", str(seen[0].message))[1])
        web.requests.clear()
        assert sum(len(batch["x"]) for batch in loader) == len(part)
        record_bytes = (web.root / "part-00000.tfrecord").stat().st_size / (X.size / 50)
        assert web.bytes_sent() / (len(part) * record_bytes) == pytest.approx(said, rel=0.25)
        sf.open(web.url, cache_bytes="1GB").split(1 - share, share)[1].loader(
            64
        )  # These have nothing to say.
        sf.open(web.url)[: len(part)].loader(64)
