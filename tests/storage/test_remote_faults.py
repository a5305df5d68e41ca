"""What `sf.open` and `sf.convert` promise of stores that fail, refuse or change."""

import json
import os
import shutil
import ssl
import subprocess
import sys
import time
from urllib.parse import unquote

import numpy as np
import pytest
from servers import KEY, SECRET, Proxy, WebServer, assert_says_none_of

import shardfeed as sf

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).random((2000, 32), np.float32)
SHARD, LOCK = "part-00000.tfrecord", ".shardfeed-lock"


@pytest.fixture(autouse=True)
def few_attempts(monkeypatch):
    monkeypatch.setenv("SHARDFEED_REMOTE_ATTEMPTS", "4")


@pytest.fixture
def web(tmp_path):
    sf.convert({"x": X}, tmp_path / "site" / "d")
    with WebServer(tmp_path / "site") as server:
        yield server


@pytest.fixture(params=["s3", "s3 through botocore", "web"])
def served(request, s3, web):
    """A dataset behind a proxy, and a way to change its shard."""
    shard = web.root / "d" / SHARD
    content = shard.read_bytes()
    with Proxy(web.url if request.param == "web" else s3.url) as proxy:
        url, options = f"{proxy.url}/d", None
        if request.param != "web":
            url, options = f"{s3.new_bucket()}/d", s3.options(proxy.url)
            options |= {"client_kwargs": {"verify": True}} if "botocore" in request.param else {}
            for path in shard.parent.iterdir():
                s3.put(f"{url}/{path.name}", path.read_bytes())

        def replace(change):
            s3.put(f"{url}/{SHARD}", change(content)) if options else shard.write_bytes(change(content))

        dataset = sf.open(url, storage_options=options)
        dataset[0]  # It opens the shard, so that each later read is one request.
        proxy.requests.clear()
        yield dataset, proxy, replace


def assert_reads(dataset):
    assert np.array_equal(dataset.read(range(100, 140))["x"], X[100:140])


def test_each_passing_fault_is_retried(served):
    dataset, proxy, _ = served
    for fault in (500, 502, 503, 429, 408, "drop", "cut", "wrong range"):
        proxy.requests.clear()
        proxy.fail(fault, times=2)
        assert_reads(dataset)
        assert len(proxy.requests) == 3, fault


def test_a_lasting_fault_is_reported_with_the_url_and_no_credentials(served):
    dataset, proxy, _ = served
    for fault, words in ((503, "503 Service Unavailable"), ("cut", "cut short"), ("drop", "")):
        proxy.heal()
        proxy.fail(fault, times=100)
        with pytest.raises(
            sf.SourceError, match=f"Cannot read .*/d/{SHARD}: .*{words}.*4 attempts"
        ) as caught:
            assert_reads(dataset)
        assert_says_none_of(caught.value, KEY, SECRET, "Signature")


def test_a_changed_object_is_noticed(served):
    dataset, _, replace = served
    for change in (lambda old: old[::-1], lambda old: old + b"more", lambda _: b"short"):
        replace(change)
        with pytest.raises(sf.SourceError, match=f"{SHARD} has changed"):
            assert_reads(dataset)


def test_an_ignored_range_is_noticed(served):
    dataset, proxy, _ = served
    proxy.fail("ignore range", times=2)
    assert np.array_equal(dataset[0]["x"], X[0])
    with pytest.raises(sf.SourceError, match=f"{SHARD}: the server ignores the Range header"):
        assert_reads(dataset)


def test_a_silent_server_times_out_and_is_asked_again(web, monkeypatch):
    monkeypatch.setenv("SHARDFEED_REMOTE_TIMEOUT", "0.5")
    with Proxy(web.url) as proxy:
        proxy.fail("hang")
        dataset = sf.open(f"{proxy.url}/d")
        monkeypatch.setenv("SHARDFEED_REMOTE_ATTEMPTS", "1")
        proxy.fail("hang", matching=SHARD)
        with pytest.raises(sf.SourceError, match=f"{SHARD}: the request timed out"):
            assert_reads(dataset)


def test_retry_after_is_honoured(web):
    with Proxy(web.url) as proxy:
        dataset = sf.open(f"{proxy.url}/d")
        proxy.fail(429, headers={"Retry-After": 1})
        started = time.monotonic()
        assert_reads(dataset)
    assert time.monotonic() - started >= 1


def test_a_policy_against_signed_urls_falls_back_to_botocore(s3, proxy):
    url = f"{s3.new_bucket()}/d"
    sf.convert({"x": X}, url, storage_options=s3.options())
    proxy.fail(403, times=100, matching="X-Amz-Signature")
    assert_reads(sf.open(url, storage_options=s3.options(proxy.url)))
    assert (
        sum("X-Amz-Signature" in request.path for request in proxy.requests) <= 2
    )  # The index and the ending.


class Strict(Proxy):
    """moto, behind two checks that Amazon makes. The bucket is in `region`, and its readers may have to pay."""

    region, names_it_in_a_header, requester_pays = "us-east-1", True, False

    def answer(self, handler):
        pays = handler.headers.get("x-amz-request-payer") == "requester"
        presigned, scope = "X-Amz-Signature" in handler.path, handler.headers.get("Authorization", "")
        if f"/{self.region}/" not in scope + unquote(handler.path):
            body = f"<Error><Code>AuthorizationHeaderMalformed</Code><Region>{self.region}</Region></Error>"
            in_header = self.names_it_in_a_header or not presigned
            return handler.reply(
                400, body.encode(), {"x-amz-bucket-region": self.region} if in_header else {}
            )
        if self.requester_pays and not (pays and "x-amz-request-payer" in scope + handler.path):
            return handler.reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        super().answer(handler)


@pytest.mark.parametrize(
    "rules",
    [
        {"region": "eu-west-1"},
        {"region": "eu-west-1", "names_it_in_a_header": False},
        {"requester_pays": True},
        {"region": "eu-west-1", "requester_pays": True},
    ],
    ids=str,
)
def test_signed_urls_serve_a_bucket_in_another_region_and_one_whose_readers_pay(s3, rules):
    url = f"{s3.new_bucket()}/d"
    sf.convert({"x": X}, url, storage_options=s3.options())
    with Strict(s3.url) as strict:
        vars(strict).update(rules)
        options = s3.options(strict.url) | {"requester_pays": strict.requester_pays}
        assert_reads(dataset := sf.open(url, storage_options=options))
        strict.requests.clear()
        assert_reads(dataset)
    assert ["X-Amz-Signature" in request.path for request in strict.requests] == [True]


def test_an_upload_in_parts_survives_faults_and_a_failed_one_leaves_nothing(s3, proxy, tmp_path):
    bucket, options, large = s3.new_bucket(), s3.options(proxy.url), {"x": np.tile(X, (1, 70))}
    sf.convert(large, tmp_path / "d")
    proxy.fail(503, times=2, matching="partNumber=1")
    proxy.fail("lose reply", matching="POST .*uploadId")
    sf.convert(large, f"{bucket}/a", storage_options=options)
    assert s3.contents(f"{bucket}/a") == {path.name: path.read_bytes() for path in (tmp_path / "d").iterdir()}
    proxy.fail(500, times=100, matching="partNumber=2")
    with pytest.raises(sf.SourceError, match=f"Cannot write {bucket}/b/.*500"):
        sf.convert(large, f"{bucket}/b", storage_options=options)
    assert not [name for name in s3.contents(f"{bucket}/b") if "tfrecord" in name]
    assert not s3.client.list_multipart_uploads(Bucket=bucket[5:]).get("Uploads")


def test_a_folder_that_cannot_be_listed_is_never_left_out_of_a_pattern(s3, proxy, web):
    bucket, options = s3.new_bucket(), s3.options(proxy.url)
    for folder in ("one", "two"):
        s3.put(f"{bucket}/{folder}/a.tfrecord", (web.root / "d" / SHARD).read_bytes())
    proxy.fail(500, times=2, matching="prefix=two")
    assert len(sf.open(f"{bucket}/*/*.tfrecord", storage_options=options)) == 2 * len(X)
    proxy.fail(500, times=100, matching="prefix=two")
    with pytest.raises(sf.SourceError, match=f"Cannot list {bucket}/two"):
        sf.open(f"{bucket}/*/*.tfrecord", storage_options=options)


def test_refusals_say_what_to_do(s3, proxy):
    bucket = s3.new_bucket()
    with pytest.raises(sf.SourceError, match=r"Cannot list s3://no-such-bucket/a: .*NoSuchBucket"):
        sf.open("s3://no-such-bucket/a", storage_options=s3.options())
    proxy.fail(403, times=100)
    for url in (f"{bucket}/a", f"{bucket}/*"):
        with pytest.raises(sf.SourceError, match=r"403 Forbidden \(AccessDenied\)\. .*credentials"):
            sf.open(url, storage_options=s3.options(proxy.url))


def test_bad_urls_and_options_are_refused_without_an_echo(s3):
    for url in (
        "s3://KEY:hun/ter2@bucket/a",
        "s3://",
        "http://me:hun/ter2@127.0.0.1/a",
        "nope://me:hun/ter2@a",
    ):
        with pytest.raises(ValueError, match=r"Expected|No store") as caught:
            sf.open(url, storage_options=s3.options())
        assert_says_none_of(caught.value, "hun", "ter2")
    with pytest.raises(ValueError, match="storage_options must be a dict"):
        sf.open("s3://bucket/a", storage_options="anon")
    with pytest.raises(sf.SourceError, match="Invalid endpoint") as caught:
        sf.open("s3://bucket/a", storage_options=s3.options(f"not a URL {SECRET}"))
    assert_says_none_of(caught.value, SECRET)


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [("s3://b/a", "s3fs", "s3"), ("gs://b/a", "gcsfs", "gcs"), ("http://127.0.0.1/a", "aiohttp", "http")],
)
def test_a_missing_extra_gives_the_install_command(url, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install 'shardfeed\[{extra}\]'"):
        sf.open(url)


def test_a_password_in_a_url_is_used_and_never_shown(web):
    web.authorization = "Basic bWU6aHVudGVyLzI="
    dataset = sf.open(web.url.replace("://", "://me:hunter%2F2@") + "/d")
    assert_reads(dataset)
    assert "hunter" not in f"{dataset!r} {dataset.loader(8).state_dict()}"
    assert_reads(sf.open(f"{web.url}/d", storage_options={"headers": {"Authorization": web.authorization}}))
    with pytest.raises(sf.SourceError, match="401") as caught:
        sf.open(web.url.replace("://", "://me:hunter3@") + "/d")
    assert_says_none_of(caught.value, "hunter")


def test_a_listed_file_that_is_gone_is_not_dropped_without_a_word(web):
    (web.root / "d" / "shardfeed.json").unlink()
    (web.root / "d" / "part-1").symlink_to("gone")
    with pytest.raises(sf.SourceError, match="links to part-1"):
        sf.open(f"{web.url}/d")


def test_one_storage_options_serves_two_kinds_of_store(s3, web):
    web.authorization = "Bearer hunter2"
    for_web = {"headers": {"Authorization": web.authorization}}
    for_s3 = s3.options() | {"client_kwargs": {"region_name": "us-east-1"}}
    for options in (for_web | for_s3, {"https": for_web, "s3": for_s3}):
        assert_reads(sf.convert(f"{web.url}/d", f"{s3.new_bucket()}/d", storage_options=options))
    with pytest.raises(ValueError, match="either for one store"):
        sf.open("s3://bucket/a", storage_options={"s3": for_s3, "anon": True})


def test_https_checks_the_certificate(web, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("It needs the openssl command.")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    serving, secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), WebServer(web.root)
    serving.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    secure.socket = serving.wrap_socket(secure.socket, server_side=True)
    url = secure.url.replace("http", "https") + "/d?sig=hunter2"
    with secure:
        with pytest.raises(sf.SourceError, match="certificate verify failed") as caught:
            sf.open(url)
        assert_says_none_of(caught.value, "hunter2", "attempts")
        assert_reads(
            sf.open(url, storage_options={"ssl": ssl.create_default_context(cafile=tmp_path / "cert")})
        )


def test_a_second_writer_is_kept_out(s3):
    url = f"{s3.new_bucket()}/d"
    with sf.Writer(url, storage_options=s3.options()) as writer:
        writer.write_batch({"x": X})
        with pytest.raises(sf.SourceError, match="Another conversion is writing"):
            sf.convert({"x": X}, url, storage_options=s3.options())
    assert set(s3.contents(url)) == {SHARD, "part-00000.index", "shardfeed.json"}


@pytest.mark.skipif(not os.path.exists("/proc/self"), reason="Without /proc, the lock has to run out.")
def test_a_killed_writers_lock_is_taken_over_at_once(s3, monkeypatch):
    monkeypatch.setattr("shardfeed._storage.remote.lease.LEASE_SECONDS", 1e6)
    url = f"{s3.new_bucket()}/d"
    program = (
        "import os, sys, shardfeed as sf\nwith sf.Writer(sys.argv[1]) as w: w.write({'a': 1}); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", program, url], env=os.environ | s3.environment(), check=False)
    assert json.loads(s3.contents(url)[LOCK])["process"] != os.getpid()
    assert_reads(sf.convert({"x": X}, url, overwrite=True, storage_options=s3.options()))


def test_a_writer_that_lost_its_lock_stops_and_a_lock_that_stands_still_runs_out(s3, monkeypatch):
    monkeypatch.setattr("shardfeed._storage.remote.lease.BEAT_SECONDS", 0.02)
    url = f"{s3.new_bucket()}/d"
    with (
        pytest.raises(sf.SourceError, match="taken over"),
        sf.Writer(url, shard_bytes=50_000, storage_options=s3.options()) as writer,
    ):
        for _ in range(100):
            s3.put(f"{url}/{LOCK}", b'{"holder": "another"}')
            writer.write_batch({"x": X})
    assert LOCK in s3.contents(url) and "shardfeed.json" not in s3.contents(url)
    monkeypatch.setattr("shardfeed._storage.remote.lease.LEASE_SECONDS", 0.1)
    assert_reads(sf.convert({"x": X}, url, overwrite=True, storage_options=s3.options()))
