"""Any protobuf into arrays: scenarios shaped like Waymo's, beside protobuf with Python loops."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

import shardfeed as sf

from .harness import SUMMARY_HEADER, WORK, Contender, in_turn, print_header, print_row, rate, summary

TRACKS, STATES, LANES, POINTS = 83, 91, 200, 100
SCENARIOS, BATCH_SIZE, ROUND_SECONDS = 320, 8, 1.0
_FOLDER = WORK / "scenarios"
_STATE = dict.fromkeys(["x", "y", "z"], "double")
_STATE |= dict.fromkeys(["length", "width", "height", "heading", "vx", "vy"], "float") | {"valid": "bool"}
_MESSAGES = {
    "State": _STATE,
    "Track": {"id": "int32", "kind": "int32", "states": "State*"},
    "Point": dict.fromkeys("xyz", "double"),
    "Lane": {"id": "int64", "points": "Point*"},
    "Scenario": {"id": "string", "times": "double*", "tracks": "Track*", "lanes": "Lane*"},
}


def scenario_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="scenario.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, declared) in enumerate(fields.items(), 1):
            kind = declared.rstrip("*")
            typed = {"type_name": f".{kind}"} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field_name, number=number, label=1 if kind == declared else 3, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Scenario"))


def _write() -> None:
    rng, kind = np.random.default_rng(0), scenario_class()

    def filled(names: Any, count: int) -> list[dict[str, Any]]:
        rows = rng.random((count, len(names))).tolist()
        return [{n: v > 0.2 if n == "valid" else v for n, v in zip(names, row, strict=True)} for row in rows]

    def scenario(number: int) -> bytes:
        tracks = [{"id": n, "kind": n % 4, "states": filled(_STATE, STATES)} for n in range(TRACKS)]
        lanes = [{"id": n, "points": filled("xyz", POINTS)} for n in range(LANES)]
        return kind(id=str(number), times=rng.random(STATES), tracks=tracks, lanes=lanes).SerializeToString()

    with sf.Writer(_FOLDER, overwrite=True) as writer:
        for payload in itertools.islice(itertools.cycle(map(scenario, range(8))), SCENARIOS):
            writer.write(payload)


def _by_loops(scenario: Any) -> dict[str, Any]:
    states = [
        (s.x, s.y, s.z, s.length, s.width, s.height, s.heading, s.vx, s.vy, s.valid)
        for track in scenario.tracks
        for s in track.states
    ]
    points = [(p.x, p.y, p.z) for lane in scenario.lanes for p in lane.points]
    arrays = {
        f"tracks/states/{name}": values for name, values in zip(_STATE, np.array(states).T, strict=True)
    }
    return arrays | {
        f"lanes/points/{name}": values for name, values in zip("xyz", np.array(points).T, strict=True)
    }


def loops() -> Callable[[], int]:
    """From payloads that are in memory already, with no checksums."""
    kind, payloads = scenario_class(), list(sf.open(_FOLDER)[:8].records())

    def run() -> int:
        end, count = time.perf_counter() + ROUND_SECONDS, 0
        while time.perf_counter() < end:
            _by_loops(kind.FromString(payloads[count % 8]))
            count += 1
        return count

    return run


def ours(threads: int | None) -> Callable[[], int]:
    """Whole shuffled epochs from the files, with every field."""
    ds = sf.open(_FOLDER, message=scenario_class())
    loader = ds.loader(BATCH_SIZE, shuffle=True, threads=threads)

    def run() -> int:
        end, count = time.perf_counter() + ROUND_SECONDS, 0
        while time.perf_counter() < end:
            count += sum(len(batch["id"]) for batch in loader)
        return count

    return run


def section() -> dict[str, float]:
    _write()
    kind = scenario_class()
    first = sf.open(_FOLDER, message=kind)[:1]
    (payload,), batch = first.records(), first.read([0])
    for name, values in _by_loops(kind.FromString(payload)).items():
        assert np.array_equal(batch[name].values.values, values), f"protobuf and shardfeed disagree on {name}"
    peer = "protobuf and Python loops"
    results = in_turn(
        {
            "shardfeed, one thread": Contender("messages.ours", threads=1),
            "shardfeed": Contender("messages.ours", threads=None),
            peer: Contender("messages.loops"),
        },
        3,
    )
    print_header(
        f"Scenarios of {len(payload) // 1000} KB into arrays", ["Contender", *SUMMARY_HEADER, "Against loops"]
    )
    for name, rounds in results.items():
        print_row([name, *summary(rounds), f"{rate(rounds) / rate(results[peer]):.1f}x"])
    return {name: rate(rounds) for name, rounds in results.items()}
