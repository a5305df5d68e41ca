"""Shuffled epochs from SeaweedFS over S3, with and without a delay on each request.

python -m benchmarks.remote

The store, the proxy and the reader share this machine. `weed` is taken from PATH, or else installed from
conda-forge under build/ with micromamba.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np

import shardfeed as sf

LOOPBACK = "127.0.0.1"
KEYS = {"key": "benchmark", "secret": "benchmark-secret"}
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_DEFAULT_REGION": "us-east-1",
    "no_proxy": LOOPBACK,
}
MiB = 1 << 20
HEADING = """\
| Workload | Delay | Records/s | Of no delay | First batch | Requests | Fetched/size | Reader's CPU |
|---|--:|--:|--:|--:|--:|--:|--:|"""


def find_weed() -> str:
    prefix = Path(__file__).resolve().parents[1] / "build" / "seaweedfs"
    if weed := shutil.which("weed") or shutil.which("weed", path=prefix / "bin"):
        return weed
    if not shutil.which("micromamba"):
        raise SystemExit("This needs SeaweedFS. Put `weed` on PATH, or install micromamba.")
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "seaweedfs"], check=True
    )
    return str(prefix / "bin" / "weed")


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


def options_for(port: int) -> dict[str, str]:
    return {"endpoint_url": f"http://{LOOPBACK}:{port}", **KEYS}


@contextlib.contextmanager
def seaweedfs(folder: Path) -> Iterator[int]:
    """Gives the port of an S3 server that holds the bucket `bench`."""
    credentials = [{"accessKey": KEYS["key"], "secretKey": KEYS["secret"]}]
    identity = {"name": "bench", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 4096,
        "volume.max": 32,
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.localSocket": folder / "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [
        find_weed(),
        f"-logdir={folder}",
        "server",
        *(f"-{name}={value}" for name, value in flags.items()),
    ]
    with open(folder / "weed.out", "wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 90
        while not accepts(ports["s3.port"]):
            if server.poll() is not None or time.monotonic() > deadline:
                raise SystemExit("SeaweedFS did not start:\n" + (folder / "weed.out").read_text()[-2000:])
            time.sleep(0.2)
        import s3fs

        s3fs.S3FileSystem(**options_for(ports["s3.port"])).mkdir("bench")
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()
        for port in ports.values():  # It puts a socket beside each gRPC port, in a place that no flag moves.
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Relay:
    """Holds each request for `delay` seconds. On Linux, replies pass without being copied."""

    def __init__(self, upstream: int) -> None:
        self.upstream, self.delay = upstream, 0.0
        self.requests = self.bytes = 0
        self.lock = threading.Lock()

    def serve(self, listener: socket.socket) -> None:
        while True:
            client = listener.accept()[0]
            server = socket.create_connection((LOOPBACK, self.upstream))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for direction in (self.pass_requests, self.pass_replies):
                threading.Thread(
                    target=self.until_closed, args=(direction, client, server), daemon=True
                ).start()

    def until_closed(self, direction, client: socket.socket, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            direction(client, server)
        for end in (client, server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def pass_requests(self, client: socket.socket, server: socket.socket) -> None:
        while data := client.recv(1 << 16):
            if data.startswith((b"GET ", b"HEAD ")):
                with self.lock:
                    self.requests += 1
                time.sleep(self.delay)
            server.sendall(data)

    def pass_replies(self, client: socket.socket, server: socket.socket) -> None:
        if not hasattr(os, "splice"):
            while data := server.recv(MiB):
                self.count(len(data))
                client.sendall(data)
            return
        import fcntl

        out, into = os.pipe()
        with open(out, "rb"), open(into, "wb"):
            with contextlib.suppress(OSError):
                fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, MiB // 4)
            while left := os.splice(server.fileno(), into, MiB):
                self.count(left)
                while left:
                    left -= os.splice(out, client.fileno(), left)

    def count(self, size: int) -> None:
        with self.lock:
            self.bytes += size


def run_relay(upstream: int, control: Connection) -> None:
    """Answers each new delay with the requests and bytes so far."""
    relay, listener = Relay(upstream), socket.create_server((LOOPBACK, 0), backlog=1024)
    threading.Thread(target=relay.serve, args=(listener,), daemon=True).start()
    control.send(listener.getsockname()[1])
    with contextlib.suppress(EOFError):
        while True:
            relay.delay = control.recv()
            control.send((relay.requests, relay.bytes))


class Proxy:
    def __init__(self, upstream: int) -> None:
        self._control, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(
            target=run_relay, args=(upstream, theirs)
        )
        self._process.start()
        theirs.close()
        self.port = self._control.recv()

    def set_delay(self, seconds: float) -> tuple[int, int]:
        self._control.send(seconds)
        return self._control.recv()

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def raw_batch(rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {"image": rng.integers(0, 256, (256, 150, 150, 3), np.uint8), "label": rng.integers(0, 10, 256)}


def dense_batch(rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {
        "x": rng.random((65_536, 32), np.float32),
        "y": np.eye(16, dtype=np.int64)[rng.integers(0, 16, 65_536)],
    }


WORKLOADS = {"raw": (raw_batch, 64), "dense": (dense_batch, 1024)}


def upload(name: str, megabytes: int, port: int) -> int:
    """Gives the size of the shards."""
    import s3fs

    batch = WORKLOADS[name][0](np.random.default_rng(0))
    with sf.Writer(f"s3://bench/{name}", shard_bytes=128 * MiB, storage_options=options_for(port)) as writer:
        for _ in range(-(-megabytes * MiB // sum(column.nbytes for column in batch.values()))):
            writer.write_batch(batch)
    shards = s3fs.S3FileSystem(**options_for(port)).glob(
        f"bench/{name}/*.tfrecord", detail=True, refresh=True
    )
    return sum(shard["size"] for shard in shards.values())


class Epoch(NamedTuple):
    rate: float
    first_batch: float
    requests: int
    fetched: int
    cpu: float


def measure(name: str, proxy: Proxy, delay: float, epoch: int, botocore: bool = False) -> Epoch:
    """From the first request of an epoch to its last batch."""
    # A setting for certificates is one that a signed URL cannot carry.
    options = options_for(proxy.port) | ({"client_kwargs": {"verify": True}} if botocore else {})
    dataset = sf.open(f"s3://bench/{name}", storage_options=options)
    loader = dataset.loader(WORKLOADS[name][1], shuffle=True)
    loader.set_epoch(epoch)
    before, started, cpu = proxy.set_delay(delay), time.perf_counter(), time.process_time()
    records, first_batch = 0, 0.0
    for batch in loader:
        first_batch = first_batch or time.perf_counter() - started
        records += len(next(iter(batch.values())))
    seconds, cpu, after = time.perf_counter() - started, time.process_time() - cpu, proxy.set_delay(0)
    if records != len(dataset):
        raise SystemExit(f"The epoch gave {records:,} of {len(dataset):,} records.")
    return Epoch(records / seconds, first_batch, after[0] - before[0], after[1] - before[1], cpu)


def report(name: str, size: int, proxy: Proxy, delay_ms: float, repeats: int) -> None:
    measure(name, proxy, 0, 0)  # Opens the connections, and warms the store's caches.
    # In turns, so that a machine that slows down affects both alike.
    measure(name, proxy, 0, 0, botocore=True)
    ways = [(0, False), (delay_ms, False), (0, True)]
    pairs = [[measure(name, proxy, ms / 1000, n + 1, way) for ms, way in ways] for n in range(repeats)]
    plain, delayed, unsigned = (
        Epoch(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*pairs, strict=True)
    )
    for how, epoch in (("0 ms", plain), (f"{delay_ms:g} ms", delayed), ("0 ms, through botocore", unsigned)):
        print(
            f"| {name}, {size / MiB:,.0f} MiB | {how} | {epoch.rate:,.0f} "
            f"| {epoch.rate / plain.rate:.0%} | {epoch.first_batch:.2f} s | {epoch.requests:,.0f} "
            f"| {epoch.fetched / size:.3f} | {epoch.cpu:.2f} s |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: all")
    parser.add_argument("--mib", type=int, default=512, help="arrays for each workload (default: 512)")
    parser.add_argument("--delay-ms", type=float, default=30, help="default: 30")
    parser.add_argument("--repeats", type=int, default=3, help="epochs for each median (default: 3)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="shardfeed-remote-") as scratch:
        warnings.filterwarnings("ignore", ".*mixing score")  # The records are random already.
        os.environ.update(OFFLINE, SHARDFEED_CACHE=f"{scratch}/cache")
        with seaweedfs(Path(scratch)) as port, contextlib.closing(Proxy(port)) as proxy:
            sizes = {name: upload(name, arguments.mib, port) for name in arguments.workload or WORKLOADS}
            print(HEADING)
            for name, size in sizes.items():
                report(name, size, proxy, arguments.delay_ms, arguments.repeats)


if __name__ == "__main__":
    main()
