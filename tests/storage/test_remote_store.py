"""The `Store` and `File` contracts on S3, a web server and other fsspec file systems."""

import io
import json
import os
import pickle
import random
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import zipfile

import pytest
from servers import KEY, SECRET, Proxy, WebServer, s3_server

from shardfeed._base.errors import MissingExtraError, ShardfeedWarning, SourceError, UsageError
from shardfeed._storage.local import LocalStore
from shardfeed._storage.paths import find_files, store_for
from shardfeed._storage.remote import connection, lease, output, runtime

CONTENT = random.Random(0).randbytes(300_000)
MiB = 1 << 20


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE", 0.001)
    monkeypatch.setenv("SHARDFEED_REMOTE_ATTEMPTS", "4")


@pytest.fixture
def proxy(s3):
    with Proxy(s3.url) as server:
        yield server


@pytest.fixture
def bucket(s3, proxy):
    return store_for(s3.new_bucket(), s3.options(proxy.url))


@pytest.fixture
def web(tmp_path):
    (tmp_path / "site").mkdir()
    with WebServer(tmp_path / "site") as server:
        yield server


@pytest.fixture(params=["s3", "s3 through botocore", "web"])
def served(request, s3, web):
    """A file behind a proxy, and a way to replace its content."""
    with Proxy(web.url if request.param == "web" else s3.url) as proxy:
        if request.param == "web":
            url, options, replace = f"{proxy.url}/a.bin", None, (web.root / "a.bin").write_bytes
        else:
            url, options = f"{s3.new_bucket()}/a.bin", s3.options(proxy.url)
            options |= {"client_kwargs": {"verify": True}} if "botocore" in request.param else {}

            def replace(content):
                s3.put(url, content)

        replace(CONTENT)
        [file] = find_files(url, options)
        proxy.requests.clear()
        yield file, proxy, replace


def assert_says_none_of(error, *secrets):
    while error is not None:
        for secret in secrets:
            assert secret not in f"{error!r} {error} {vars(error)}"
        error = error.__cause__ or error.__context__


def test_ranges_come_back_in_order_and_stop_at_the_end(served):
    file, _, _ = served
    ranges = [(5, 10), (0, 300_000), (299_990, 100), (300_000, 1), (400_000, 5), (7, 0)]
    assert (file.size, file.name, file.remote, file.costly) == (300_000, "a.bin", True, True)
    assert file.read_ranges([(file, *where) for where in ranges]) == [CONTENT[a : a + n] for a, n in ranges]
    assert pickle.loads(pickle.dumps(file)).read(1000, 50) == CONTENT[1000:1050]


def test_each_passing_fault_is_retried(served):
    file, proxy, _ = served
    for fault in (500, 502, 503, 429, 408, "drop", "cut", "wrong range"):
        proxy.requests.clear()
        proxy.fail(fault, times=2)
        assert file.read(1000, 5000) == CONTENT[1000:6000], fault
        assert len(proxy.requests) == 3, fault


def test_a_lasting_fault_is_reported_with_the_url_and_no_credentials(served):
    file, proxy, _ = served
    for fault, words in ((503, "503 Service Unavailable"), ("cut", "cut short"), ("drop", "")):
        proxy.heal()
        proxy.fail(fault, times=100)
        with pytest.raises(SourceError, match=f"Cannot read {file.path}: .*{words}.*4 attempts") as caught:
            file.read(0, 5000)
        assert_says_none_of(caught.value, KEY, SECRET, "Signature")


def test_a_changed_object_is_noticed(served):
    file, _, replace = served
    for content in (CONTENT[::-1], CONTENT + b"more", b"short"):
        replace(content)
        with pytest.raises(SourceError, match=r"a\.bin has changed"):
            file.read(1000, 10)


def test_an_ignored_range_is_noticed(served):
    file, proxy, _ = served
    proxy.fail("ignore range", times=2)
    assert file.read(0, 100) == CONTENT[:100]
    with pytest.raises(SourceError, match=r"a\.bin: the server ignores the Range header"):
        file.read(100, 100)


def test_a_silent_server_times_out_and_is_asked_again(web, monkeypatch):
    monkeypatch.setenv("SHARDFEED_REMOTE_TIMEOUT", "0.3")
    (web.root / "a").write_bytes(CONTENT)
    with Proxy(web.url) as proxy:
        proxy.fail("hang")
        [file] = find_files(f"{proxy.url}/a")
        assert file.size == len(CONTENT)
        monkeypatch.setenv("SHARDFEED_REMOTE_ATTEMPTS", "1")
        proxy.fail("hang")
        with pytest.raises(SourceError, match="/a: the request timed out"):
            file.read(0, 1)


def test_pauses_grow_and_respect_retry_after(web, monkeypatch):
    pauses = []

    async def note(seconds):
        pauses.append(seconds)

    (web.root / "a").write_bytes(CONTENT)
    monkeypatch.setattr(connection.asyncio, "sleep", note)
    with Proxy(web.url) as proxy:
        proxy.fail(500, times=2)
        proxy.fail(429, headers={"Retry-After": 7})
        find_files(f"{proxy.url}/a")
    assert 0 < pauses[0] <= 0.001 <= pauses[1] <= 0.002 and pauses[2:] == [7]


def test_requests_overlap_up_to_a_bound_for_the_process(web):
    (web.root / "a").write_bytes(CONTENT[:1000])
    with Proxy(web.url) as proxy:
        [file] = find_files(f"{proxy.url}/a")
        proxy.delay = 0.3
        requests = [(file, offset, 1) for offset in range(runtime.MOST_REQUESTS)]
        other = threading.Thread(target=file.read_ranges, args=(requests,))
        other.start()
        assert b"".join(file.read_ranges(requests)) == CONTENT[: len(requests)]
        other.join()
    assert 8 < proxy.most_at_once <= runtime.MOST_REQUESTS


def test_a_policy_against_signed_urls_falls_back_to_botocore(s3, proxy, bucket):
    store, root = bucket
    s3.put(f"{root}/a", CONTENT)
    proxy.fail(403, times=100, matching="X-Amz-Signature")
    file = store.file(f"{root}/a")
    assert [file.read(at, 9) for at in (1, 2, 3)] == [CONTENT[at : at + 9] for at in (1, 2, 3)]
    assert sum("X-Amz-Signature" in request.path for request in proxy.requests) == 1


def test_a_stream_acts_like_a_local_one(web):
    content = random.Random(1).randbytes(3 * MiB)
    (web.root / "a").write_bytes(content)
    [file] = find_files(f"{web.url}/a")
    with file.open() as stream:
        assert b"".join(iter(lambda: stream.read(10_000), b"")) == content
    assert len(web.requests) < 20 and web.bytes_sent() < len(content) + 100

    rng, expected = random.Random(2), io.BytesIO(content)
    with file.open() as stream:
        for _ in range(150):
            size = int(2 ** rng.uniform(0, 21))
            if rng.random() < 0.3:
                jump = rng.choice([(rng.randrange(len(content) + 99), 0), (size // 8, 1), (-size, 2)])
                assert stream.seek(*jump) == expected.seek(*jump)
            target = bytearray(size)
            assert target[: stream.readinto(target)] == expected.read(size)
            assert stream.tell() == expected.tell()
        stream.seek(5)
        assert stream.read() == content[5:]


def test_a_stream_fetches_little_to_read_one_member_of_an_archive(web):
    with zipfile.ZipFile(web.root / "a.zip", "w") as archive:
        for number in range(20):
            archive.writestr(str(number), CONTENT)
    [file] = find_files(f"{web.url}/a.zip")
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        assert archive.read("7") == CONTENT
    assert web.bytes_sent() < file.size / 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_both_sides_of_a_fork_go_on_reading(served):
    file, _, _ = served
    stream = file.open()
    assert stream.read(10) == CONTENT[:10]
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            os._exit(int((file.read(50, 50), stream.read()) != (CONTENT[50:100], CONTENT[10:])))
        finally:
            os._exit(2)
    assert file.read(100, 50) == CONTENT[100:150]
    assert os.waitpid(child, 0)[1] == 0
    assert stream.read() == CONTENT[10:]


TREE = ["a-1.rec", "a-2.rec", ".a-3.rec", "b c+é.rec", "x/a-1.rec", "x/y/a 50%.rec", "x/.h/a.rec", "xx/#.txt"]
PATTERNS = ["*", "*.rec", "a-[12].rec", ".*", "*/a-*", "x/**/*.rec", "**/a*", "x*", "*/y/*", "x/**/y", "no/*"]


@pytest.mark.parametrize("kind", ["s3", "web", "memory"])
def test_listings_and_globs_agree_with_the_local_store(kind, web, bucket):
    local = LocalStore()
    store, root = {"s3": bucket, "web": store_for(web.url), "memory": store_for(f"memory://{id(web)}")}[kind]
    for name in TREE:
        local.write_whole(f"{web.root}/{name}", name.encode())
        if kind != "web":
            store.write_whole(f"{root}/{name}", name.encode())
    for folder, recursive in (("", False), ("", True), ("/x/", False), ("/x", True)):
        listed, expected = store.list(root + folder, recursive), local.list(f"{web.root}{folder}", recursive)
        assert {n: f.read(0, 99) for n, f in listed.items()} == {
            n: f.read(0, 99) for n, f in expected.items()
        }
    assert store.list(f"{root}/no") is store.list(f"{root}/a-1.rec") is None
    assert store.file(f"{root}/x") is store.file(f"{root}/no") is store.file(root) is None
    assert store.file(f"{root}/a-1.rec").identity == store.list(root)["a-1.rec"].identity
    for pattern in PATTERNS:
        found = [p.removeprefix(root).replace("%25", "%") for p in store.glob(f"{root}/{pattern}")]
        assert sorted(found) == sorted(
            p.removeprefix(str(web.root)) for p in local.glob(f"{web.root}/{pattern}")
        )


@pytest.mark.parametrize("kind", ["s3", "memory"])
def test_writing_moving_and_deleting(kind, bucket, monkeypatch):
    monkeypatch.setattr(output, "PART_BYTES", 5 * MiB)
    store, root = bucket if kind == "s3" else store_for(f"memory://{os.urandom(4).hex()}")
    content = CONTENT * 20
    with store.create(f"{root}/d/big") as stream:
        stream.write(content[:7])
        stream.write(memoryview(content)[7:])
        assert store.file(f"{root}/d/big") is None
    store.write_whole(f"{root}/d/empty", b"")
    store.write_whole(f"{root}/dd/small", b"old")
    store.move(f"{root}/d/big", f"{root}/dd/small")
    assert store.read_whole(f"{root}/d/empty") == b"" and store.read_whole(f"{root}/dd/small") == content
    store.delete(f"{root}/d/big")
    store.delete_folder(f"{root}/d")
    assert list(store.list(root, recursive=True)) == ["dd/small"]


def test_an_upload_survives_faults_and_a_failed_one_leaves_nothing(s3, proxy, bucket, monkeypatch):
    monkeypatch.setattr(output, "PART_BYTES", 5 * MiB)
    store, root = bucket
    content = CONTENT * 20
    proxy.fail(503, times=2, matching="partNumber=1")
    proxy.fail("lose reply", matching="POST .*uploadId")
    store.write_whole(f"{root}/a", content)
    with pytest.raises(KeyboardInterrupt), store.create(f"{root}/a") as stream:
        stream.write(content[::-1])
        raise KeyboardInterrupt
    proxy.fail(500, times=100, matching="partNumber=2")
    with pytest.raises(SourceError, match=f"Cannot write {root}/b: .*500"):
        store.write_whole(f"{root}/b", content)
    assert s3.contents(root) == {"a": content}
    assert not s3.client.list_multipart_uploads(Bucket=root[5:]).get("Uploads")


def test_a_long_listing_is_whole_and_never_stale(s3, proxy, bucket):
    store, root = bucket
    assert store.list(root) is None
    s3.put_many(root, [f"part-{number}" for number in range(1005)])
    proxy.fail("cut", matching="continuation-token")
    assert [file.name for file in find_files(root, s3.options(proxy.url))] == [
        f"part-{n}" for n in range(1005)
    ]


def test_identity_follows_the_version_and_the_endpoint_but_no_credentials(s3, proxy):
    url = f"{s3.new_bucket()}/a"

    def identity(**options):
        return find_files(url, s3.options() | options)[0].identity

    s3.put(url, b"one")
    first = identity()
    assert KEY not in first and SECRET not in first
    assert identity(key="OTHER", secret="other") == first != identity(endpoint_url=proxy.url)
    s3.put(url, b"two")
    assert identity() != first


def test_refusals_say_what_to_do(s3, proxy, bucket):
    store, root = bucket
    with pytest.raises(SourceError, match=r"Cannot list s3://no-such-bucket/a: .*NoSuchBucket"):
        find_files("s3://no-such-bucket/a", s3.options())
    proxy.fail(403, times=100)
    for attempt in (lambda: find_files(f"{root}/a", s3.options(proxy.url)), lambda: store.glob(f"{root}/*")):
        with pytest.raises(SourceError, match=r"403 Forbidden \(AccessDenied\)\. .*credentials"):
            attempt()


def test_bad_urls_and_options_are_refused_without_an_echo(s3):
    for url in (
        "s3://KEY:hun/ter2@bucket/a",
        "s3://",
        "http://me:hun/ter2@127.0.0.1/a",
        "nope://me:hun/ter2@a",
    ):
        with pytest.raises(UsageError) as caught:
            store_for(url, s3.options())
        assert_says_none_of(caught.value, "hun", "ter2")
    with pytest.raises(UsageError, match="storage_options must be a dict"):
        store_for("s3://bucket/a", "anon")
    with pytest.raises(SourceError, match="Invalid endpoint") as caught:
        find_files("s3://bucket/a", s3.options(f"not a URL {SECRET}"))
    assert_says_none_of(caught.value, SECRET)


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [("s3://b/a", "s3fs", "s3"), ("gs://b/a", "gcsfs", "gcs"), ("http://127.0.0.1/a", "aiohttp", "http")],
)
def test_a_missing_extra_gives_the_install_command(url, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"pip install 'shardfeed\[{extra}\]'"):
        store_for(url)


def test_a_signed_url_is_sent_as_it_is_and_shown_without_its_signature(web):
    (web.root / "a.csv").write_bytes(CONTENT)
    (web.root / "b.csv").write_bytes(CONTENT)
    identities = set()
    for web.query in ("Expires=1&Signature=hunter2%2F%3D~", "Expires=2&Signature=hunter2/x"):
        store, path = store_for(f"{web.url}/a.csv?{web.query}")
        file = store.file(path)
        assert file.read(9, 9) == CONTENT[9:18] and file.path == path == f"{web.url}/a.csv"
        assert store.file(f"{web.url}/b.csv") is None and web.requests[-1].path == "/b.csv"
        identities.add(file.identity)
    assert len(identities) == 1 and "hunter2" not in identities.pop()
    web.query = "expired"
    for attempt in (lambda: file.read(0, 1), lambda: store.file(path)):
        with pytest.raises(SourceError, match=r"a\.csv: the server answered 403.*expired") as caught:
            attempt()
        assert_says_none_of(caught.value, "hunter2")
    web.query = None
    assert len({find_files(f"{web.url}/a.csv?id={number}")[0].identity for number in (1, 2)}) == 2


def test_a_password_in_a_url_is_used_and_never_shown(web):
    (web.root / "a").write_bytes(b"content")
    web.authorization = "Basic bWU6aHVudGVyLzI="
    [file] = find_files(web.url.replace("://", "://me:hunter%2F2@"))
    assert file.read(0, 7) == b"content" and "hunter" not in file.path + file.identity
    assert find_files(web.url, {"headers": {"Authorization": web.authorization}})[0].identity == file.identity
    with pytest.raises(SourceError, match="401") as caught:
        find_files(web.url.replace("://", "://me:hunter3@"))
    assert_says_none_of(caught.value, "hunter")


def test_web_servers_with_habits_of_their_own(web):
    (web.root / "a").write_bytes(CONTENT)
    (web.root / "empty").write_bytes(b"")
    store, root = store_for(web.url)
    web.listing, web.most_bytes = False, 1000
    assert store.file(f"{root}/a").read(5, 3500) == CONTENT[5:3505]
    assert store.file(f"{root}/empty").size == 0
    for web.absent in (404, 403, 200):
        assert store.file(f"{root}/no") is store.list(root) is None
    for attempt in (
        lambda: store.write_whole(f"{root}/a", b""),
        lambda: store.lock(root),
        lambda: store.delete(root),
    ):
        with pytest.raises(SourceError, match="can only be read"):
            attempt()


def test_a_listed_file_that_is_gone_is_not_dropped_without_a_word(web):
    (web.root / "part-0").write_bytes(b"x")
    (web.root / "part-1").symlink_to("gone")
    with pytest.warns(ShardfeedWarning, match="links to part-1"):
        assert [file.name for file in find_files(web.url)] == ["part-0"]


def test_one_storage_options_serves_two_kinds_of_store(s3, web):
    web.authorization, url = "Bearer hunter2", f"{s3.new_bucket()}/a"
    (web.root / "a").write_bytes(b"web")
    s3.put(url, b"s3")
    for_web = {"headers": {"Authorization": web.authorization}}
    for_s3 = s3.options() | {"client_kwargs": {"region_name": "us-east-1"}}
    for options in (for_web | for_s3, {"https": for_web, "s3": for_s3}):
        assert [file.read(0, 9) for file in find_files([f"{web.url}/a", url], options)] == [b"web", b"s3"]
    with pytest.raises(UsageError, match="either for one store"):
        store_for(url, {"s3": for_s3, "anon": True})


def test_https_checks_the_certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("It needs the openssl command.")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    serving, web = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), WebServer(tmp_path)
    serving.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    web.socket = serving.wrap_socket(web.socket, server_side=True)
    url = web.url.replace("http", "https") + "/cert?sig=hunter2"
    with web:
        with pytest.raises(SourceError, match="certificate verify failed") as caught:
            find_files(url)
        assert_says_none_of(caught.value, "hunter2", "attempts")
        [file] = find_files(url, {"ssl": ssl.create_default_context(cafile=tmp_path / "cert")})
        assert file.read(5, 17) == b"BEGIN CERTIFICATE"


def test_a_lock_keeps_a_second_writer_out_and_is_not_listed(s3, bucket):
    store, root = bucket
    with store.lock(f"{root}/d"):
        assert store.list(f"{root}/d") == {}
        other = pickle.loads(pickle.dumps(store))
        with pytest.raises(SourceError, match="Another conversion is writing"), other.lock(f"{root}/d"):
            pass
    assert s3.contents(root) == {}


def test_a_killed_writers_lock_is_taken_over_at_once(s3, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1e6)
    root = s3.new_bucket()
    program = (
        "import os, sys; from shardfeed._shards.paths import store_for\n"
        "store, root = store_for(sys.argv[1])\n"
        "with store.lock(root): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", program, root], env=os.environ | s3.environment(), check=False)
    assert list(s3.contents(root)) == [lease.LOCK_NAME]
    if not lease._machine():
        pytest.skip("Without /proc, the lock has to run out.")
    with store_for(root, s3.options())[0].lock(root):
        assert json.loads(s3.contents(root)[lease.LOCK_NAME])["process"] == os.getpid()


def test_another_machines_lock_holds_while_it_beats_and_no_longer(s3, bucket, monkeypatch):
    monkeypatch.setattr(lease, "_machine", lambda: "")
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    store, root = bucket
    with store.lock(root):
        with pytest.raises(SourceError, match="Another conversion is writing"), store.lock(root):
            pass
        [held] = store._leases
        while held._heart.is_alive():
            s3.put(f"{root}/{lease.LOCK_NAME}", b'{"holder": "another"}')
            held._heart.join(0.2)
        with pytest.raises(SourceError, match="taken over"):
            store.write_whole(f"{root}/a", b"late")
    assert list(s3.contents(root)) == [lease.LOCK_NAME]
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.1)
    with store.lock(root):
        store.write_whole(f"{root}/a", b"mine")
    assert s3.contents(root) == {"a": b"mine"}
