import gzip
import itertools
import os
import pickle
import struct
import zlib

import numpy as np
import pytest
from framing import example, frame, ids_of, masked, numbered, write

import shardfeed as sf

RECORDS = numbered(5)
FRAMES = [frame(record) for record in RECORDS]
STARTS = [0, *itertools.accumulate(map(len, FRAMES))]
CONTENT = b"".join(FRAMES)


def flipped(content, byte, bit=0):
    return content[:byte] + bytes([content[byte] ^ 1 << bit]) + content[byte + 1 :]


def kept(path):
    with pytest.warns(sf.ShardfeedWarning, match="Skipped"):
        return list(sf.open(path, on_damage="skip").records())


def failure(path):
    with pytest.raises(sf.CorruptRecordError) as caught:
        list(sf.open(path).loader(2, shuffle=True))
    return caught.value


@pytest.mark.slow
def test_every_flipped_bit_is_located_and_costs_one_record(tmp_path):
    for byte, bit in itertools.product(range(len(CONTENT)), range(8)):
        if STARTS[1] <= byte < STARTS[-2] and bit != byte % 8:
            continue
        path = tmp_path / f"{byte}-{bit}"
        path.write_bytes(flipped(CONTENT, byte, bit))
        record = np.searchsorted(STARTS, byte, "right") - 1
        error = failure(path)
        assert (error.path, error.record, error.offset) == (str(path), record, STARTS[record])
        assert kept(path) == RECORDS[:record] + RECORDS[record + 1 :]


@pytest.mark.slow
def test_every_cut_inside_a_record_is_located(tmp_path):
    for size in set(range(len(CONTENT))) - set(STARTS):
        path = tmp_path / str(size)
        path.write_bytes(CONTENT[:size])
        record = np.searchsorted(STARTS, size, "right") - 1
        assert (failure(path).record, failure(path).offset) == (record, STARTS[record])
        assert kept(path) == RECORDS[:record]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
@pytest.mark.slow
def test_every_cut_or_flip_of_a_compressed_stream_is_noticed_or_harmless(tmp_path, compress):
    packed = compress(CONTENT)
    for size in range(1, len(packed)):
        (path := tmp_path / f"cut{size}").write_bytes(packed[:size])
        assert failure(path).path == str(path)
        assert kept(path) == RECORDS[: len(kept(path))]
    assert kept(path) == RECORDS
    for byte in range(len(packed)):
        (path := tmp_path / f"flip{byte}").write_bytes(damaged := flipped(packed, byte, byte % 8))
        try:
            zlib.decompress(damaged, 47)
        except zlib.error:
            assert failure(path).path == str(path)
            assert set(kept(path)) <= set(RECORDS)
        else:
            assert list(sf.open(path).records()) == RECORDS


def test_junk_between_and_after_records(tmp_path):
    (tmp_path / "zeroed").write_bytes(
        CONTENT[: STARTS[1] + 20] + bytes(STARTS[3] - STARTS[1] - 22) + CONTENT[STARTS[3] - 2 :]
    )
    assert kept(tmp_path / "zeroed") == [RECORDS[0], *RECORDS[3:]]
    (tmp_path / "cut and joined").write_bytes(CONTENT[: STARTS[2] + 14] + CONTENT)
    assert kept(tmp_path / "cut and joined") == RECORDS[:2] + RECORDS
    for name, content in {"newline": CONTENT + b"\n", "gzip": gzip.compress(CONTENT) + bytes(30)}.items():
        (tmp_path / name).write_bytes(content)
        assert (failure(tmp_path / name).record, kept(tmp_path / name)) == (5, RECORDS)


def test_frames_inside_a_damaged_record_are_not_taken_for_records(tmp_path):
    outer = frame(b"before" + CONTENT + b"after")
    for byte in (0, 5, 9, 14, len(outer) - 1):
        (path := tmp_path / str(byte)).write_bytes(frame(b"a") + flipped(outer, byte) + frame(b"b"))
        assert kept(path) == [b"a", b"b"]
    (tmp_path / "cut").write_bytes(frame(b"a") + outer[:-6])
    assert kept(tmp_path / "cut") == [b"a"]


@pytest.mark.parametrize("claimed", [2**40, 2**63 + 5, 2**31 - 1])
def test_a_huge_claimed_length_is_refused(tmp_path, claimed):
    length = struct.pack("<Q", claimed)
    (tmp_path / "a").write_bytes(FRAMES[0] + length + masked(length) + CONTENT)
    error = pickle.loads(pickle.dumps(failure(tmp_path / "a")))
    assert (error.record, error.offset) == (1, STARTS[1])
    assert f"{claimed:,}" in str(error)
    assert kept(tmp_path / "a") == RECORDS[:1] + RECORDS


@pytest.mark.slow
def test_we_keep_99_of_100_where_tf_data_keeps_50(tmp_path, tf):
    path = write(tmp_path / "a", numbered(100))
    path.write_bytes(flipped(path.read_bytes(), sum(len(frame(record)) for record in numbered(50)) + 15))
    assert len(list(tf.data.TFRecordDataset(str(path)).ignore_errors())) == 50
    with pytest.warns(sf.ShardfeedWarning, match="Skipped 1 damaged"):
        ds = sf.open(path, on_damage="skip")
    ranks = [ds.loader(7, shuffle=True, rank=rank, world_size=3) for rank in range(3)]
    assert sorted(value for rank in ranks for value in ids_of(rank)) == [*range(50), *range(51, 100)]
    assert len(ds) == 99


def test_errors_after_skipped_records_count_in_the_file(tmp_path):
    content = b"".join(frame(example({"id": value})) for value in (1, 2, 3, [4, 5]))
    (tmp_path / "a").write_bytes(flipped(content, len(frame(example({"id": 1}))) + 14))
    with pytest.warns(sf.ShardfeedWarning), pytest.raises(sf.SchemaError, match="record 3:"):
        sf.open(tmp_path / "a", {"id": sf.Fixed("int64")}, on_damage="skip").read([0, 1, 2])


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("inside", [3, 10, 20])
def test_our_own_shards_are_checked_as_they_are_read(tmp_path, varying, inside):
    ids = np.arange(4000) * (7 if varying else 1) + 1000
    ds = sf.convert({"id": ids}, tmp_path)
    offset = sum(len(record) + 16 for record in ds[:3000].records())
    shard = tmp_path / "part-00000.tfrecord"
    shard.write_bytes(flipped(shard.read_bytes(), offset + inside))
    ds = sf.open(tmp_path)
    reads = [
        lambda: ds[3000],
        lambda: list(ds.records()),
        lambda: list(ds.loader(9)),
        lambda: sf.convert(ds, tmp_path / "b"),
    ]
    for read in [*reads, lambda: list(ds.loader(9, shuffle=True, buffer_bytes=200_000))]:
        with pytest.raises(sf.CorruptRecordError) as caught:
            read()
        assert (caught.value.path, caught.value.record, caught.value.offset) == (str(shard), 3000, offset)
    with pytest.warns(sf.ShardfeedWarning, match="Skipped 1 "):
        assert ids_of(sf.open(tmp_path, on_damage="skip").loader(999)) == np.delete(ids, 3000).tolist()


def test_the_manifest_exposes_missing_and_cut_shards(tmp_path):
    sf.convert({"id": np.arange(90)}, tmp_path, shard_bytes=30 * len(frame(example({"id": 1}))))
    shard = tmp_path / "part-00001.tfrecord"
    os.truncate(shard, shard.stat().st_size // 3)
    error = failure(tmp_path)
    assert (error.path, error.record, error.offset) == (str(shard), 10, shard.stat().st_size)
    with pytest.warns(sf.ShardfeedWarning, match="Skipped 20 "):
        assert len(sf.open(tmp_path, on_damage="skip")) == 70
    shard.unlink()
    assert "missing" in str(failure(tmp_path))
    with pytest.raises(sf.SourceError, match="missing"):
        sf.open(tmp_path / "*.tfrecord")
    with pytest.warns(sf.ShardfeedWarning, match="Skipped 30 "):
        assert ids_of(sf.open(tmp_path, on_damage="skip").loader(7)) == [*range(30), *range(60, 90)]


def test_damage_in_our_gzip_costs_one_segment(tmp_path):
    sf.convert(
        {"id": np.arange(3000), "x": np.random.default_rng(0).random((3000, 10))},
        tmp_path,
        compression="gzip",
    )
    shard = tmp_path / "part-00000.tfrecord.gz"
    content = shard.read_bytes()
    shard.write_bytes(content[:100_000] + bytes(50) + content[100_050:])
    assert failure(tmp_path).path == str(shard)
    with pytest.warns(sf.ShardfeedWarning, match="Skipped"):
        ids = ids_of(sf.open(tmp_path, on_damage="skip").loader(100))
    assert ids == sorted(set(ids))
    assert 2700 < len(ids) < 3000


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_lost_index_is_rebuilt_and_an_edited_manifest_is_refused(tmp_path, compression):
    sf.convert({"id": np.arange(3000)}, tmp_path, compression=compression)
    index, manifest = tmp_path / "part-00000.index", tmp_path / "shardfeed.json"
    index.write_bytes(flipped(index.read_bytes(), index.stat().st_size - 9))
    assert sf.open(tmp_path)[2999]["id"] == 2999
    index.unlink()
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert sf.open(tmp_path)[2999]["id"] == 2999
    manifest.write_bytes(manifest.read_bytes().replace(b"int64", b"int32"))
    with pytest.raises(sf.SourceError, match="damaged or was edited"):
        sf.open(tmp_path)


def test_a_shard_replaced_by_another_of_its_size(tmp_path):
    sf.convert({"x": np.arange(8, dtype="f4")}, tmp_path, shard_bytes=160)
    (tmp_path / "part-00000.tfrecord").write_bytes((tmp_path / "part-00001.tfrecord").read_bytes())
    assert "not those that the manifest describes" in str(failure(tmp_path))


def test_a_dataset_under_a_parent_folder_that_lost_all_its_shards(tmp_path):
    for name in "ab":
        sf.convert({"x": np.arange(3)}, tmp_path / name)
    (tmp_path / "b/part-00000.tfrecord").unlink()
    for paths in (tmp_path, tmp_path / "*/*.tfrecord"):
        with pytest.raises(sf.ShardfeedError, match=r"b/part-00000\.tfrecord is missing"):
            sf.open(paths)
