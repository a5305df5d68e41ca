"""Packing, buckets and filters, on documents of log-normal length."""

from __future__ import annotations

import time
from collections.abc import Callable
from unittest import mock

import numpy as np

from .harness import PEERS_PYTHON, WORK, Contender, Unavailable, in_turn, once, print_header, print_row, rate

ROW = 2048
# About 390 MB as records, and 1.1 GB as packed rows, so neither fits the buffer.
DOCUMENTS = 250_000
FOLDER = WORK / "text"


def lengths(count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).lognormal(np.log(400), 1, count).clip(1, ROW).astype(np.uint16)


def documents(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.append(0, lengths(count, seed).cumsum(dtype=np.int64))
    return np.random.default_rng(seed).integers(1, 50_000, offsets[-1], np.int32), offsets


def dataset():
    import shardfeed as sf

    if not (FOLDER / "shardfeed.json").exists():
        with sf.Writer(FOLDER, overwrite=True) as writer:
            for seed in range(DOCUMENTS // 10_000):
                scores = np.random.default_rng(seed).random(10_000, np.float32)
                writer.write_batch({"tokens": sf.RaggedArray(*documents(10_000, seed)), "score": scores})
    return sf.open(FOLDER)


def packed() -> Callable[[], dict]:
    ds = dataset()
    rows, tokens = (
        ds.pack("tokens", ROW),
        sum(int(lengths(10_000, n).sum()) for n in range(len(ds) // 10_000)),
    )
    loader = rows.loader(32, shuffle=True)
    return lambda: {"records": tokens, "full": tokens / sum(batch["tokens"].size for batch in loader)}


def bucketed() -> Callable[[], dict]:
    from shardfeed import transforms as T

    ds = dataset()
    tokens = sum(int(lengths(10_000, n).sum()) for n in range(len(ds) // 10_000))
    loader = ds.loader(batch_tokens=16384, bucket_by="tokens", shuffle=True, transform=T.Pad("tokens"))
    return lambda: {"records": tokens, "full": tokens / sum(batch["tokens"].size for batch in loader)}


def grain_first_fit() -> Callable[[], dict]:
    """From memory, where we read and check files."""
    import grain

    values, offsets = documents(20_000)
    source = [{"tokens": tokens} for tokens in np.split(values, offsets[1:-1])]

    def run() -> dict:
        rows = grain.MapDataset.source(source).shuffle(0).to_iter_dataset(grain.ReadOptions(0, 0))
        rows = grain.experimental.FirstFitPackIterDataset(
            rows, length_struct={"tokens": ROW}, num_packing_bins=128
        )
        return {"records": len(values), "full": len(values) / sum(b["tokens"].size for b in rows.batch(32))}

    return run


def filtering(reading: bool) -> Callable[[], int]:
    """A scan that is not cached, or an epoch of the same feature."""
    ds = dataset()

    def run() -> int:
        if reading:
            return sum(len(batch["tokens"]) for batch in ds.select("tokens").loader(1024))
        ds.filter(lambda batch: batch["tokens"].lengths > 100, "tokens")
        return len(ds)

    return run


def planning(records: int) -> Callable[[], int]:
    """The lengths are made up, as the records would take 160 GB."""
    import shardfeed as sf

    ds = sf.concat([dataset()] * (records // DOCUMENTS))

    def known(*_: object) -> np.ndarray:
        whole = np.empty(records, np.uint16)
        for start in range(0, records, 10**6):
            whole[start : start + 10**6] = np.roll(sample, start // 10**6)[: records - start]
        return whole

    sample = lengths(10**6)

    def run() -> int:
        with mock.patch("shardfeed._dataset.packing.lengths_of", known):
            ds.pack("tokens", ROW, seed=time.time_ns())
        return records

    return run


def section() -> dict[str, float]:
    dataset()
    contenders = {
        "shardfeed, packed": Contender("text.packed"),
        "shardfeed, buckets": Contender("text.bucketed"),
    }
    try:
        contenders["Grain"] = Contender("text.grain_first_fit", PEERS_PYTHON)
    except (Unavailable, FileNotFoundError) as error:
        print(f"Grain is left out: {str(error).strip().splitlines()[-1]}")
    results = in_turn(contenders, 3)
    print_header("text, shuffled", ["Contender", "Million tokens/s", "Full", "Peak MiB"])
    for name, rounds in results.items():
        print_row([name, f"{rate(rounds) / 1e6:,.0f}", f"{rounds[0]['full']:.2%}", rounds[-1]["peak"] >> 20])
    scans = in_turn(
        {name: Contender("text.filtering", reading=name == "read") for name in ("filter", "read")}
    )
    print(f"\nA filter runs at {rate(scans['filter']) / rate(scans['read']):.0%} of the reading rate.")
    return {name: rate(rounds) for name, rounds in results.items()}


def planning_section() -> dict[str, float]:
    result = once("text.planning", records=100_000_000)
    print(f"\nPlanning packs of 100 million records: {result['seconds']:.0f} s, {result['peak'] >> 20} MiB.")
    return {}
