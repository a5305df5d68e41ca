"""Converting to, opening from and training on object stores, from end to end."""

import contextlib
import gzip
import multiprocessing
import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from framing import without_origin
from servers import KEY, SECRET, WebServer, gcs_server

import shardfeed as sf

MiB = 1 << 20
SMALL = {"id": np.arange(3000), "x": np.random.default_rng(0).random((3000, 8), np.float32)}
LARGE = 120_000

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("SHARDFEED_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """About 24 MB of records of uneven size, sorted by label, in several forms."""
    root = tmp_path_factory.mktemp("site")
    ids = np.arange(LARGE)
    columns = {
        "id": ids,
        "label": ids * 10 // LARGE,
        "x": np.random.default_rng(0).random((LARGE, 32), np.float32),
    }
    for name, compression in (("plain", None), ("gzip", "gzip")):
        sf.convert(columns, root / name, shard_bytes=MiB, compression=compression)
    sf.convert(SMALL, root / "small", shard_bytes=50_000)
    for name in ("theirs", "theirs-gzip"):
        (root / name).mkdir()
    for shard in (root / "small").glob("*.tfrecord"):
        (root / "theirs" / shard.name).write_bytes(shard.read_bytes())
        (root / "theirs-gzip" / shard.name).write_bytes(gzip.compress(shard.read_bytes()))
    return root


@pytest.fixture
def web(site):
    with WebServer(site) as server:
        yield server


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def epoch(loader, name="id"):
    return np.concatenate([batch[name] for batch in loader])


def assert_holds_small(dataset):
    batch = dataset.read(np.arange(len(dataset)))
    assert np.array_equal(batch["id"], SMALL["id"]) and np.array_equal(batch["x"], SMALL["x"])


@contextlib.contextmanager
def mixing_warnings():
    with warnings.catch_warnings(record=True) as seen:
        warnings.filterwarnings("always", ".*mixing score", sf.ShardfeedWarning)
        yield seen


def test_converting_to_s3_gives_the_local_bytes_despite_faults(s3, proxy, site):
    url, options = f"{s3.new_bucket()}/data", s3.options(proxy.url)
    proxy.fail(503, times=2, matching="PUT .*00001.tfrecord")
    proxy.fail("lose reply", matching="PUT .*lock")
    assert_holds_small(sf.convert(SMALL, url, shard_bytes=50_000, storage_options=options))
    assert s3.contents(url) == contents(site / "small")
    with pytest.raises(sf.SourceError, match="already holds a dataset"):
        sf.convert({"id": np.arange(5)}, url, storage_options=options)
    assert len(sf.convert({"id": np.arange(5)}, url, overwrite=True, storage_options=options)) == 5
    assert sum(".tfrecord" in name for name in s3.contents(url)) == 1


def test_an_interrupted_conversion_goes_on_where_it_stopped(s3, proxy, site, tmp_path):
    url, options = f"{s3.new_bucket()}/data", s3.options(proxy.url)
    np.savez(tmp_path / "a.npz", **SMALL)
    proxy.fail(500, times=1000, matching="PUT .*00003.tfrecord")
    with pytest.raises(sf.SourceError, match=r"Cannot write s3://.*00003\.tfrecord.*500"):
        sf.convert(tmp_path / "a.npz", url, shard_bytes=50_000, storage_options=options)
    with pytest.raises(sf.SourceError, match="unfinished"):
        sf.open(url, storage_options=options)
    proxy.heal()
    proxy.requests.clear()
    sf.convert(tmp_path / "a.npz", url, shard_bytes=50_000, storage_options=options)
    assert not [r for r in proxy.requests if r.method == "PUT" and "00000.tfrecord" in r.path]
    assert without_origin(s3.contents(url)) == without_origin(contents(site / "small"))


def test_sources_may_be_urls(s3, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet
    from PIL import Image

    files, bucket = tmp_path / "files", s3.new_bucket()
    (files / "pictures" / "cat").mkdir(parents=True)
    Image.new("RGB", (4, 4), "red").save(files / "pictures" / "cat" / "a b.png")
    np.savez_compressed(files / "a.npz", **SMALL)
    np.save(files / "a.npy", SMALL["x"])
    (files / "a.csv").write_text("id,name\n1,one\n2,two\n")
    pa.parquet.write_table(pa.table({"id": SMALL["id"]}), files / "a.parquet")
    for path in filter(os.path.isfile, files.rglob("*")):
        s3.put(f"{bucket}/{path.relative_to(files)}", path.read_bytes())
    with WebServer(files, query="sig=hunter2") as web:
        for name in ("a.npz", "a.npy", "a.csv", "a.parquet", "pictures"):
            out = tmp_path / "out" / name
            expected = list(sf.convert(files / name, out / "local").records())
            assert (
                list(sf.convert(f"{bucket}/{name}", out / "s3", storage_options=s3.options()).records())
                == expected
            )
            assert list(sf.convert(f"{web.url}/{name}?sig=hunter2", out / "web").records()) == expected
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert not any(secret.encode() in written for secret in (KEY, SECRET, "hunter2"))


def test_stores_that_do_not_list(s3, proxy, site, web):
    web.listing = False
    for web.absent in (404, 403, 200):
        assert_holds_small(sf.open(f"{web.url}/small"))
    web.absent, web.query = 403, "sig=hunter2"
    assert_holds_small(
        sf.open([f"{web.url}/small/{p.name}?sig=hunter2" for p in sorted(site.glob("small/*.tfrecord"))])
    )
    assert_holds_small(sf.open(f"{web.url}/small/?sig=hunter2"))

    url = f"{s3.new_bucket()}/data"
    for name, content in contents(site / "small").items():
        s3.put(f"{url}/{name}", content)
    proxy.fail(403, times=1000, matching="list-type|HEAD .*/data$")
    assert_holds_small(sf.open(url, storage_options=s3.options(proxy.url)))


@pytest.mark.parametrize("cache_bytes", [None, "1GiB"])
@pytest.mark.parametrize("form", ["plain", "gzip"])
def test_a_rank_fetches_its_share_and_ranks_cover_the_epoch(
    web, site, form, cache_bytes, tmp_path, monkeypatch
):
    size, served = sum(path.stat().st_size for path in (site / form).glob("*.tfrecord*")), []
    for rank in range(2):
        monkeypatch.setenv("SHARDFEED_CACHE", str(tmp_path / f"machine-{rank}"))
        web.requests.clear()
        dataset = sf.open(f"{web.url}/{form}", cache_bytes=cache_bytes)
        assert web.bytes_sent() < size / 100
        with mixing_warnings():
            served.append(epoch(dataset.loader(256, shuffle=True, rank=rank, world_size=2)))
        assert web.bytes_sent() <= 1.2 * size / 2
    assert np.array_equal(np.sort(np.concatenate(served)), np.arange(LARGE))


@pytest.mark.parametrize("batch_size", [32, 1024])
def test_sorted_data_is_well_mixed_or_the_user_is_told(web, batch_size):
    with mixing_warnings() as seen:
        loader = sf.open(f"{web.url}/plain").loader(
            batch_size, shuffle=True, buffer_bytes="16MiB", drop_last=True
        )
    assert bool(seen) == (batch_size == 1024)
    if seen:
        assert re.search("--shuffle.*buffer_bytes.*cache_bytes", str(seen[0].message))
    counts = np.array([np.bincount(batch["label"], minlength=10) for batch in loader])
    assert counts.var(axis=0).mean() / (batch_size * 0.1 * 0.9) < 1.2


def test_the_user_is_told_when_indexes_will_be_fetched_again_and_again(tmp_path, monkeypatch):
    sf.convert({"id": np.arange(400_000)}, tmp_path / "varying", shard_bytes="4MiB", shuffle=True)
    sf.convert({"x": np.zeros(400_000, "float32")}, tmp_path / "equal", shard_bytes="4MiB", shuffle=True)
    options = {"shuffle": True, "buffer_bytes": "1MiB"}
    with WebServer(tmp_path) as server:
        varying, equal = (sf.open(f"{server.url}/{name}") for name in ("varying", "equal"))
        varying.loader(8, **options)
        monkeypatch.setattr("shardfeed._tfrecord.footprint.INDEX_MEMORY_BYTES", 4096)
        equal.loader(8, **options)
        varying[:40_000].loader(8, **options)
        with pytest.warns(sf.ShardfeedWarning, match=r"add about \d+% .*shard_bytes"):
            sf.open(f"{server.url}/varying").loader(8, **options)


def test_the_first_batch_does_not_wait_for_the_dataset(web, site):
    size = sum(path.stat().st_size for path in (site / "plain").iterdir())
    loader = sf.open(f"{web.url}/plain").loader(8, shuffle=True, buffer_bytes="2MiB")
    with contextlib.closing(iter(loader)) as batches:
        next(batches)
    assert web.bytes_sent() < size / 5


def test_a_resumed_epoch_and_a_split_are_still_read_in_blocks(web, site):
    size = sum(path.stat().st_size for path in (site / "plain").glob("*.tfrecord"))
    dataset = sf.open(f"{web.url}/plain")
    train = dataset.split(0.9, 0.1)[0]
    loaders = [train.loader(32, shuffle=True, rank=0, world_size=2) for _ in range(2)]
    batches = iter(loaders[0])
    for _ in range(len(loaders[0]) // 2):
        next(batches)
    loaders[1].load_state_dict(loaders[0].state_dict())
    rest = epoch(batches)
    assert web.bytes_sent() < 1.2 * 0.9 * size / 2 and len(web.requests) < 500
    web.requests.clear()
    assert np.array_equal(epoch(loaders[1]), rest)
    assert web.bytes_sent() < 1.2 * size / 2 and len(web.requests) < 500


def test_a_split_of_large_records_fetches_only_its_own(tmp_path):
    sf.convert({"id": np.arange(200), "image": np.zeros((200, 150, 150, 3), np.uint8)}, tmp_path / "raw")
    with WebServer(tmp_path) as web:
        part = sf.open(f"{web.url}/raw").split(0.7, 0.3)[1]
        served = epoch(part.loader(8, shuffle=True, rank=1, world_size=2))
        assert len(served) == 30 and web.bytes_sent() < 1.05 * 30 * 150 * 150 * 3


def test_the_cache_makes_later_epochs_local_and_heals(web, tmp_path):
    def shuffled(seed):
        dataset = sf.open(f"{web.url}/small", cache_bytes="10MiB")
        web.requests.clear()
        return np.sort(epoch(dataset.loader(64, shuffle=True, seed=seed)))

    assert np.array_equal(shuffled(0), SMALL["id"]) and web.bytes_sent(r"\.tfrecord")
    assert np.array_equal(shuffled(1), SMALL["id"]) and not web.bytes_sent(r"\.tfrecord")
    copy = max((tmp_path / "cache" / "remote").iterdir(), key=os.path.getsize)
    with open(copy, "r+b") as stream:
        stream.seek(20_000)
        stream.write(bytes(30))
    with pytest.raises(sf.CorruptRecordError, match=web.url):
        shuffled(2)
    assert np.array_equal(shuffled(3), SMALL["id"])


@pytest.mark.parametrize("form", ["theirs", "theirs-gzip"])
def test_other_peoples_shards_are_indexed_once_for_the_whole_job(
    s3, proxy, site, form, tmp_path, monkeypatch
):
    bucket, options = s3.new_bucket(), s3.options(proxy.url)
    for name, content in contents(site / form).items():
        s3.put(f"{bucket}/theirs/{name}", content)
    for machine in ("first", "second"):
        monkeypatch.setenv("SHARDFEED_CACHE", str(tmp_path / machine))
        proxy.requests.clear()
        dataset = sf.open(f"{bucket}/theirs", storage_options=options, index_dir=f"{bucket}/indexes")
        assert bool(proxy.bytes_sent(r"\.tfrecord")) == (machine == "first")
        assert_holds_small(dataset)
    assert s3.contents(f"{bucket}/theirs") == contents(site / form)
    stored = repr(s3.contents(f"{bucket}/indexes")) + repr(dataset.loader(8).state_dict()) + repr(dataset)
    assert KEY not in stored and SECRET not in stored


def test_an_epoch_outlasts_faults_and_notices_a_replaced_shard(s3, proxy):
    url = f"{s3.new_bucket()}/data"
    sf.convert(SMALL, url, shard_bytes=50_000, storage_options=s3.options())
    dataset = sf.open(url, storage_options=s3.options(proxy.url))
    for fault in (503, "cut", "drop", 429):
        proxy.fail(fault, times=2)
    assert np.array_equal(np.sort(epoch(dataset.loader(64, shuffle=True))), SMALL["id"])
    s3.put(f"{url}/part-00001.tfrecord", s3.contents(url)["part-00001.tfrecord"][::-1])
    with pytest.raises(sf.SourceError, match=r"part-00001\.tfrecord has changed"):
        epoch(dataset.loader(64))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_a_dataset_that_their_parent_has_used(s3, method):
    dataset = sf.convert(SMALL, f"{s3.new_bucket()}/data", storage_options=s3.options())
    assert_holds_small(dataset)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(dataset.read, ([5, 2999],))["id"].tolist() == [5, 2999]
    assert_holds_small(dataset)


def test_the_command_line_takes_urls_and_exits_quietly(s3, web):
    def run(*arguments):
        program = "from shardfeed._cli import main; raise SystemExit(main())"
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, env=os.environ | s3.environment(), capture_output=True, text=True)

    url = f"{s3.new_bucket()}/data"
    for done in (run("convert", f"{web.url}/small", url), run("inspect", url), run("verify", url)):
        assert done.returncode == 0 and "3,000" in done.stdout, done.stderr
        assert not re.search("Unclosed|Traceback|never awaited", done.stderr)
    stored = s3.contents(url)
    assert ".shardfeed-lock" not in stored
    s3.put(f"{url}/part-00000.tfrecord", stored["part-00000.tfrecord"][:-9] + bytes(9))
    done = run("verify", url)
    assert done.returncode == 1 and f"{url}/part-00000.tfrecord" in done.stdout + done.stderr


def test_a_program_that_abandons_its_loader_exits_quietly(web):
    program = (
        "import sys, shardfeed as sf\n"
        "batches = iter(sf.open(sys.argv[1]).loader(8, shuffle=True, buffer_bytes='8MiB'))\n"
        "next(batches)"
    )
    done = subprocess.run([sys.executable, "-c", program, f"{web.url}/plain"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_google_cloud_storage_on_an_emulator():
    pytest.importorskip("gcp_storage_emulator")
    with gcs_server() as options:
        dataset = sf.convert(SMALL, "gs://bucket/data", shard_bytes=100_000, storage_options=options)
        assert_holds_small(dataset)
        assert_holds_small(sf.open("gs://bucket/data/*.tfrecord", storage_options=options))
        with warnings.catch_warnings(action="ignore"), multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(dataset.read, ([7],))["id"].tolist() == [7]
        backwards = {name: column[::-1] for name, column in SMALL.items()}
        again = sf.convert(backwards, "gs://bucket/data", overwrite=True, storage_options=options)
        assert again[0]["id"] == 2999
        with pytest.raises(sf.SourceError, match="has changed"):
            dataset.read([0])
