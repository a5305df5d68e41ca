"""A split cuts stored records, and a record keeps its part through appends and damage."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from framing import damage, example, write

import shardfeed as sf

pytestmark = pytest.mark.filterwarnings("ignore:Skipped:shardfeed.ShardfeedWarning")
OPTIONS = {
    "random": {},
    "stratify": {"stratify": "label"},
    "by": {"by": "patient"},
    "both": {"stratify": "label", "by": "patient"},
}
each_way = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)


def convert(folder, numbers, **options):
    """A tenth of the patients have the label 1. Records are equally large, so that one can be damaged."""
    ids = np.asarray(numbers) + 1000
    patients = ids // 7 % 400 + ids // 4000 * 400
    columns = {"id": ids, "patient": patients + 1000, "label": (patients % 10 == 0).astype(int)}
    return sf.convert(columns | {"tokens": ids[:, None].repeat(3, axis=1)}, folder, **options)


def members(parts):
    found = (part.column("id" if "id" in part.schema else "tokens") for part in parts)
    return [set(column.ravel().tolist()) - {0} for column in found]


def expect_none_moved(before, after):
    known = set.union(*before) & set.union(*after)
    assert len(known) > 100 and [part & known for part in before] == [part & known for part in after]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("records"), range(2800))


PLAIN = {
    "whole": lambda ds: ds,
    "slice": lambda ds: ds[2500:100:-2],
    "filter": lambda ds: ds.filter(lambda batch: batch["id"] % 3 > 0, "id"),
    "list": lambda ds: ds[np.arange(2000) * 11 % 2800],
    "concat": lambda ds: sf.concat([ds[2000:], ds[:900]]),
    "join": lambda ds: ds.rename({"tokens": "words"}).join({"weight": np.ones(2800)}),
    "part": lambda ds: ds.split(0.5, 0.5)[1],
}


def digest_of_members(ds, view, way):
    parts = PLAIN[view](ds).split(0.6, 0.3, 0.1, seed=4, **OPTIONS[way])
    return hashlib.sha256(json.dumps([part.column("id").tolist() for part in parts]).encode()).hexdigest()[
        :16
    ]


@pytest.mark.parametrize("way", ["random", "stratify", "by"])
@pytest.mark.parametrize("view", PLAIN)
def test_the_members_of_a_plain_split_are_those_of_release_0_1(ds, view, way):
    released = json.loads((Path(__file__).parents[1] / "samples/2/splits.json").read_text())
    assert digest_of_members(ds, view, way) == released[f"{view}, {way}"]


VIEWS = {
    "whole": lambda ds, other: ds,
    "filter": lambda ds, other: ds.filter(lambda batch: batch["id"] % 3 > 0, "id"),
    "reversed": lambda ds, other: ds[::-1],
    "concat": lambda ds, other: sf.concat([ds, other]),
    "repeats": lambda ds, other: sf.concat([ds, ds[:300], ds[:300]]),
    "steps": lambda ds, other: ds.steps(["tokens"]),
    "filtered steps": lambda ds, other: ds.steps(["tokens"]).filter(
        lambda b: b["step/index"] > 0, "step/index"
    ),
    "packed": lambda ds, other: ds.pack("tokens", 8, split=True),
    "mix": lambda ds, other: sf.mix([other, ds], [1, 3]),
    "balanced": lambda ds, other: sf.mix(ds.groups("label")),
}


@each_way
@pytest.mark.parametrize("view", VIEWS)
def test_no_append_moves_a_record(tmp_path, view, options):
    other, before = convert(tmp_path / "other", range(50_000, 50_400)), None
    for numbers in (range(1000), range(1000, 1010), range(3000, 3600), range(2800, 2801)):
        grown = convert(tmp_path / "grown", numbers, append=True)
        after = members(VIEWS[view](grown, other).split(0.7, 0.2, 0.1, **options))
        assert sum(map(len, after)) == len(set.union(*after))
        assert np.allclose(np.array(list(map(len, after))) / sum(map(len, after)), [0.7, 0.2, 0.1], atol=0.07)
        expect_none_moved(before or after, after)
        before = after


@each_way
def test_appends_to_two_datasets_move_no_record_in_either_order(tmp_path, options):
    convert(tmp_path / "a", range(700))
    convert(tmp_path / "b", range(700, 1400))
    before = None
    for folder, numbers in (
        ("b", range(3000, 3600, 2)),
        ("a", range(3001, 3600, 2)),
        ("b", range(4000, 4100)),
    ):
        convert(tmp_path / folder, numbers, append=True)
        after = members(sf.open([tmp_path / "a", tmp_path / "b"]).split(0.5, 0.5, **options))
        expect_none_moved(before or after, after)
        before = after


@pytest.mark.slow
@each_way
def test_many_small_appends_reach_every_part_also_of_a_part(tmp_path, options):
    convert(tmp_path, range(140))
    for number in range(100):
        ds = convert(tmp_path, [3000 + 7 * number], append=True)
    train, val = ds.split(0.8, 0.2, **options)
    assert 12 <= sum(number >= 4000 for number in members([val])[0]) <= 28
    assert 8 <= sum(number >= 4000 for number in members(train.split(0.8, 0.2, **options))[1]) <= 24


DAMAGE = {
    "payload": lambda shard: damage(shard, 100, of=500),
    "header": lambda shard: damage(shard, 100, of=500, at=2),
    "both": lambda shard: [
        damage(shard, 9, of=500),
        damage(shard, 300, of=500, at=0),
        damage(shard, 499, of=500),
    ],
    "cut": lambda shard: shard.write_bytes(shard.read_bytes()[:9999]),
    "missing": Path.unlink,
}


@each_way
@pytest.mark.parametrize("harm", DAMAGE)
def test_no_skipped_record_moves_another(tmp_path, harm, options):
    def parts(ds):
        train, test = ds.select("id", "label", "patient").split(0.8, 0.2, **options)
        return members([*train.split(0.5, 0.5, **options), test, ds.folds(3, **options)[1][0]])

    for start in (0, 500, 1000):
        whole = convert(tmp_path, range(start, start + 500), append=True)
    before = parts(whole)
    DAMAGE[harm](tmp_path / "part-00001.tfrecord")
    intact = sf.open(tmp_path, on_damage="skip")
    left = set(intact.column("id").tolist())
    assert len(left) < 1500 and parts(intact) == [part & left for part in before]


@pytest.mark.parametrize("view", ["concat", "steps", "packed", "mix"])
def test_no_skipped_record_moves_another_under_a_view(tmp_path, ds, view):
    before = members(VIEWS[view](convert(tmp_path, range(5000, 5500)), ds).split(0.5, 0.5))
    damage(tmp_path / "part-00000.tfrecord", 7, of=500)
    after = members(VIEWS[view](sf.open(tmp_path, on_damage="skip"), ds).split(0.5, 0.5))
    assert after == [part - {6007} for part in before]


def test_a_damaged_payload_in_other_peoples_files_moves_no_record(tmp_path):
    path = write(tmp_path / "a.tfrecord", [example({"id": number}) for number in range(1000, 1500)])
    before = members(sf.open(path).split(0.5, 0.5))
    damage(tmp_path / "a.tfrecord", 7, of=500)
    assert members(sf.open(path, on_damage="skip").split(0.5, 0.5)) == [part - {1007} for part in before]
    damage(tmp_path / "a.tfrecord", 9, of=500, at=1)
    with pytest.raises(sf.ShardfeedError, match="not known how many records were lost"):
        sf.open(path, on_damage="skip").split(0.5, 0.5)


@pytest.mark.parametrize(
    "use",
    [
        lambda ds: ds.split(0.5, 0.5, stratify="label"),
        lambda ds: ds.split(0.5, 0.5, by="patient"),
        lambda ds: VIEWS["filter"](ds, None).split(0.5, 0.5),
    ],
)
def test_a_split_that_hangs_on_unknown_lost_values_stops_and_its_advice_works(tmp_path, use):
    convert(tmp_path / "a", range(500))
    damage(tmp_path / "a/part-00000.tfrecord", 7, of=500)
    intact = sf.open(tmp_path / "a", on_damage="skip")
    with pytest.raises(sf.ShardfeedError, match=r"were skipped, and it is not known.*sf\.convert"):
        use(intact)
    assert all(map(len, use(sf.convert(intact, tmp_path / "b"))))


def test_a_view_is_cut_as_its_records_are(ds, tmp_path):
    plain, other = members(ds.split(0.8, 0.2)), convert(tmp_path, range(9000, 9100))
    for view in (VIEWS["steps"], VIEWS["filtered steps"], VIEWS["packed"], VIEWS["repeats"]):
        assert members(view(ds, None).split(0.8, 0.2)) == plain
    both = [one | two for one, two in zip(plain, members(other.split(0.8, 0.2)), strict=True)]
    assert members(sf.mix([other, ds]).split(0.8, 0.2)) == both
    assert members(sf.concat([part.pack("tokens", 8) for part in (ds, other)]).split(0.8, 0.2)) == both


def test_the_same_records_are_known_under_another_path(ds, tmp_path):
    train, val = members(sf.concat([ds, sf.convert(ds, tmp_path)]).split(0.5, 0.5))
    assert len(train) == len(val) == 1400 and not train & val


def test_a_record_that_is_joined_to_several_rows_stays_on_one_side(ds, tmp_path):
    pictures = sf.convert({"picture": np.arange(400)}, tmp_path)
    captioned = ds.join(pictures[np.arange(2800) % 400])
    for view in (captioned, captioned.select("id")):
        train, val = ({number % 400 for number in part} for part in members(view.split(0.8, 0.2)))
        assert (len(train), len(val), len(train | val)) == (320, 80, 400)


def test_a_dataset_that_was_joined_to_itself_in_a_loop_splits_as_it_did(ds):
    joined = ds.select("id")
    for number in range(40):
        joined = joined.join(joined.select("id").rename({"id": f"copy{number}"}))
    assert members(joined.split(0.8, 0.2)) == members(ds.split(0.8, 0.2))


def test_a_mix_of_packs_is_stratified_by_its_sources(ds):
    mixed = sf.mix([part.pack("tokens", 9) for part in (ds[:2100], ds[2100:])], source="from")
    assert all(
        abs(part.column("from").mean() - 0.5) < 0.01 for part in mixed.split(0.8, 0.2, stratify="from")
    )


def test_each_part_of_a_mix_has_its_weights_and_all_its_records(ds):
    balanced = sf.mix(ds.groups("label"), source="from").rename({"label": "y"})
    for options in ({}, {"stratify": "y"}, {"by": "patient"}, {"stratify": "from"}):
        parts = balanced.split(0.8, 0.2, **options)
        assert sum(map(len, members(parts))) == 2800 and all(part.schema == balanced.schema for part in parts)
        assert all(abs(part.column("y").mean() - 0.5) < 0.01 for part in parts)


def test_tiny_classes_of_a_mix_reach_both_parts(ds):
    train, val = members(sf.mix(ds[:300].groups("id")).split(0.8, 0.2))
    assert 57 <= len(val) <= 63 and len(train | val) == 300


@pytest.mark.parametrize("mixed_patients", [False, True])
def test_by_and_stratify_work_together(ds, mixed_patients):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 2800, p=[0.8, 0.15, 0.05]) if mixed_patients else ds.column("label")
    for seed in range(3):
        parts = ds.join({"y": labels}).split(0.7, 0.3, by="patient", stratify="y", seed=seed)
        train, val = (set(part.column("patient").tolist()) for part in parts)
        assert not train & val and len(train | val) == 400
        assert np.allclose(np.bincount(parts[1].column("y")) / np.bincount(labels), 0.3, atol=0.02)


def papers(folder, authors, **options):
    return sf.convert({"authors": authors}, folder, **options)


def test_no_item_of_a_list_is_in_two_parts(tmp_path):
    authors = [[f"{n // 6}.{n % 3}", f"{n // 6}.{n % 2}"][: n % 5] for n in range(600)]
    train, val = papers(tmp_path, authors).split(0.7, 0.3, by="authors")
    one, other = (
        {name for names in part.column("authors").tolist() for name in names} for part in (train, val)
    )
    assert not one & other and len(train) + len(val) == 600 and 120 < len(val) < 240
    bridged = papers(tmp_path, [[min(one), min(other)], ["new"]], append=True)
    with pytest.raises(sf.ShardfeedError, match=r"An append .* ties together values of 'authors'"):
        bridged.split(0.7, 0.3, by="authors")
    assert len(sf.concat([bridged[:600], bridged[601:]]).split(0.7, 0.3, by="authors")[1]) - len(val) in (
        0,
        1,
    )


def test_too_few_groups_are_named(ds):
    with pytest.raises(sf.ShardfeedError, match=r"share a value of 'label' .* makes 2 groups"):
        ds.split(0.6, 0.2, 0.2, by="label")
    assert [len(part) for part in ds.split(1, 0)] == [2800, 0]


@each_way
@pytest.mark.parametrize("view", ["whole", "steps", "packed", "balanced"])
def test_each_record_is_validated_in_one_fold(ds, view, options):
    rows, everything = VIEWS[view](ds, None), set(range(1000, 3800))
    folds = list(map(members, rows.folds(4, seed=3, **options)))
    assert all(train == everything - held for train, held in folds)
    assert [held for _, held in folds] == members(rows.split(*[0.25] * 4, seed=3, **options))
    assert all(abs(len(held) - 700) < 15 for _, held in folds)


def test_converted_steps_are_split_by_episode(ds, tmp_path):
    steps = sf.convert(ds[:200].steps(["tokens"]), tmp_path / "steps")
    assert members(steps.select("id").split(0.8, 0.2)) == members(ds[:200].split(0.8, 0.2))
    train, val = members(sf.convert(steps, tmp_path / "shuffled", shuffle=True).split(0.8, 0.2))
    assert (len(train), len(val), len(train | val)) == (160, 40, 200)


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds.windows(4),
        lambda ds: sf.mix(ds.groups("label")),
        lambda ds: ds.steps(["tokens"]).select("id", "patient"),
        lambda ds: sf.concat([ds, ds]).steps(["tokens"]),
    ],
)
def test_converted_rows_that_shared_records_need_by(ds, tmp_path, view):
    stored = sf.convert(view(ds[:300]), tmp_path / "a", transform=lambda batch, rng: batch)
    for copy in (stored, sf.convert(tmp_path / "a", tmp_path / "b")):
        with pytest.raises(sf.ShardfeedError, match=r"converted from rows that shared records.*by="):
            copy.split(0.5, 0.5)
    assert all(map(len, stored.split(0.5, 0.5, by="patient")))
    assert len(sf.convert(ds.pack("tokens", 9), tmp_path / "c").split(0.5, 0.5)[0]) == 467
