"""Credentials stay out of pickles, and reach workers; and no part of a URL is mistaken for one."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import aiohttp
import numpy as np
import pytest
from servers import KEY, SECRET, Server, WebServer

import shardfeed as sf
from shardfeed._storage.paths import store_for
from shardfeed._storage.remote.secrets import query_digest

pytestmark = pytest.mark.slow

BASIC = "bWU6aHVudGVyMg=="  # me:hunter2
READ_FIFTH = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[5]['id'])"


@pytest.fixture
def web(tmp_path):
    sf.convert({"id": np.arange(90)}, tmp_path / "d")
    with WebServer(tmp_path) as server:
        yield server


def opened(web, way):
    url, options = f"{web.url}/d", {}
    if way == "header":
        web.authorization = "Bearer hunter2"
        options = {"headers": {"Authorization": web.authorization}}
    elif way == "login":
        web.authorization, url = f"Basic {BASIC}", url.replace("://", "://me:hunter2@")
    elif way == "query":
        web.query, url = "code=hunter2", f"{url}?code=hunter2"
    else:
        web.query, options = "code=hunter2", {"params": {"code": "hunter2"}}
    return sf.open(url, storage_options=options, cache_bytes="1MiB" if way == "params" else None)


def in_another_program(pickled, **variables):
    command = [sys.executable, "-c", READ_FIFTH]
    result = subprocess.run(command, input=pickled, capture_output=True, env=os.environ | variables)
    return (result.stdout + result.stderr).decode()


@pytest.mark.parametrize("way", ["header", "login", "query", "params"])
def test_a_pickle_holds_no_secret_and_serves_only_its_own_process(web, way):
    dataset = opened(web, way)
    pickled = pickle.dumps(dataset)
    for content in (pickled, pickle.dumps(dataset[:45].loader(4))):
        assert b"hunter2" not in content and BASIC.encode() not in content
    web.requests.clear()
    assert "leaves out credentials" in in_another_program(pickled) and not web.requests
    assert pickle.loads(pickled)[5]["id"] == copy.deepcopy(dataset)[5]["id"] == 5


@pytest.mark.parametrize(("way", "method"), [("header", "spawn"), ("query", "forkserver")])
def test_workers_get_the_secret(web, way, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(opened(web, way).read, [5]).result()["id"] == [5]


def test_a_spawned_data_loader_gets_the_secret_and_a_checkpoint_does_not(web, tmp_path):
    torch = pytest.importorskip("torch")
    dataset = opened(web, "header").loader(10).torch()
    batches = torch.utils.data.DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn")
    assert sum(int(batch["id"].sum()) for batch in batches) == sum(range(90))
    torch.save({"data": dataset}, tmp_path / "checkpoint")
    assert b"hunter2" not in (tmp_path / "checkpoint").read_bytes()


@pytest.mark.parametrize("variable", ["HF_TOKEN", "MY_API_KEY"])
def test_a_secret_that_a_variable_holds_is_pickled_as_its_name(web, variable, monkeypatch):
    monkeypatch.setenv(variable, "hunter2")
    pickled = pickle.dumps(opened(web, "header"))
    monkeypatch.delenv(variable)
    assert b"hunter2" not in pickled and in_another_program(pickled, **{variable: "hunter2"}) == "5\n"
    with pytest.raises(sf.SourceError, match=rf"401.*Set {variable} in this process"):
        pickle.loads(pickled)[0]


def test_the_keys_of_a_bucket_are_not_pickled(s3):
    dataset = sf.convert({"id": np.arange(9)}, f"{s3.new_bucket()}/d", storage_options=s3.options())
    pickled = pickle.dumps(dataset)
    assert KEY.encode() not in pickled and SECRET.encode() not in pickled
    assert pickle.loads(pickled)[5]["id"] == 5


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("s3://b/d", {"client_kwargs": {"aws_secret_access_key": "hunter2"}}),
        ("s3://b/d", {"endpoint_url": "http://me:hunter2@127.0.0.1"}),
        ("s3://b/d", {"s3_additional_kwargs": {"SSECustomerKey": b"hunter2"}}),
        ("gs://b/d", {"token": {"private_key": "hunter2"}}),
        ("http://127.0.0.1/d", {"client_kwargs": {"headers": [("X-Api", "hunter2")]}}),
        ("http://127.0.0.1/d", {"cookies": {"id": "hunter2"}, "proxy": "http://me:hunter2@127.0.0.1"}),
        ("http://127.0.0.1/d", {"anything": aiohttp.FormData({"a": "hunter2"})}),
        ("ftp://me:hunter2@127.0.0.1/d", {}),
        ("memory://d", {"connection_string": "AccountKey=hunter2"}),
    ],
)
def test_no_kind_of_credential_is_pickled(url, options):
    """Making a store sends no request."""
    assert b"hunter2" not in pickle.dumps(store_for(url, options))


class ByQuery(Server):
    """It serves the shard of the dataset that the query's last value names. All have one size and time."""

    def answer(self, handler):
        if not handler.path.startswith("/get?"):
            return handler.reply(404)
        content = (self.root / handler.path.rpartition("=")[2] / "part-00000.tfrecord").read_bytes()
        handler.reply_with_range(content, {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"})


@pytest.mark.parametrize("query", ["key", "user", "token", "sig", "Expires=1&Signature=x&key", "params"])
def test_urls_that_differ_by_a_parameter_are_different_files(tmp_path, query):
    names = ["cats", "dogs"]
    for label, name in enumerate(names):
        sf.convert({"label": np.full(100, label)}, tmp_path / name)
    with ByQuery() as server:
        server.root, urls = tmp_path, [f"{server.url}/get?{query}={name}" for name in names]
        for label, name in enumerate(names):
            options = {"params": {"key": name}} if query == "params" else None
            url = f"{server.url}/get" if options else urls[label]
            assert set(sf.open(url, storage_options=options, cache_bytes="1MiB").column("label")) == {label}
        assert sf.open(urls).column("label").tolist() == [0] * 100 + [1] * 100


@pytest.mark.parametrize(
    "query",
    [
        "X-Amz-Date=N&X-Amz-Credential=N&X-Amz-Signature=N",
        "X-Goog-Date=N&X-Goog-Signature=N",
        "Policy=N&Signature=N&Key-Pair-Id=N",
        "sv=N&se=N&sp=N&sig=N",
    ],
)
def test_a_new_signature_is_the_same_file(query):
    first, second = (f"versionId=1&{query.replace('=N', f'={n}')}" for n in (1, 2))
    assert (
        query_digest(first)
        == query_digest(second)
        != query_digest(first.replace("versionId=1", "versionId=2"))
    )


def test_joblibs_workers_get_the_secret(web):
    loky = pytest.importorskip("joblib.externals.loky")
    with loky.ProcessPoolExecutor(1) as pool:
        assert pool.submit(opened(web, "header").read, [5]).result()["id"] == [5]


def test_the_processes_of_a_conversion_get_the_secret(web, tmp_path):
    doubled = opened(web, "header").map(lambda batch: {"id": 2 * batch["id"]})
    assert sf.convert(doubled, tmp_path / "doubled", processes=2)[5]["id"] == 10
