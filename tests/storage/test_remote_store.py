"""The `Store` and `File` contracts on S3, a web server and other fsspec file systems."""

import io
import os
import pickle
import random
import signal
import threading
import zipfile

import pytest
from servers import KEY, SECRET, Proxy, WebServer, assert_says_none_of

from shardfeed._base.errors import SourceError
from shardfeed._storage.listing import list_path
from shardfeed._storage.local import LocalStore
from shardfeed._storage.paths import find_files, store_for
from shardfeed._storage.remote import runtime

CONTENT = random.Random(0).randbytes(300_000)
MiB = 1 << 20

pytestmark = pytest.mark.slow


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


def test_ranges_come_back_in_order_and_stop_at_the_end(served):
    file, _, _ = served
    ranges = [(5, 10), (0, 300_000), (299_990, 100), (300_000, 1), (400_000, 5), (7, 0)]
    assert (file.size, file.name, file.cost.waits) == (300_000, "a.bin", True)
    assert file.read_ranges([(file, *where) for where in ranges]) == [CONTENT[a : a + n] for a, n in ranges]
    assert pickle.loads(pickle.dumps(file)).read(1000, 50) == CONTENT[1000:1050]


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
def test_writing_moving_and_deleting(kind, bucket):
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


def test_a_long_listing_is_whole_and_never_stale(s3, proxy, bucket):
    store, root = bucket
    assert store.list(root) is None
    s3.put_many(root, [f"part-{number}" for number in range(1005)])
    proxy.fail("cut", matching="continuation-token")
    assert list_path(store, root).names == [f"part-{n}" for n in range(1005)]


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


def test_a_lock_holds_against_another_machine_while_it_beats_and_is_not_listed(s3, bucket, monkeypatch):
    monkeypatch.setattr("shardfeed._storage.remote.lease._machine", lambda: "")
    monkeypatch.setattr("shardfeed._storage.remote.lease.BEAT_SECONDS", 0.05)
    store, root = bucket
    with store.lock(f"{root}/d"):
        assert store.list(f"{root}/d") == {}
        other = pickle.loads(pickle.dumps(store))
        with pytest.raises(SourceError, match="Another conversion is writing"), other.lock(f"{root}/d"):
            pass
    assert s3.contents(root) == {}
