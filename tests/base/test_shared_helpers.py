"""The file lock, the magic numbers and stored JSON."""

import bz2
import gzip
import io
import lzma
import os
import tarfile

import numpy as np
import pytest
from PIL import Image

from shardfeed._base.locks import locked
from shardfeed._base.magic import MAGIC_BYTES, format_of
from shardfeed._base.stored import DEEPEST_JSON, load_json, stored_count


def test_a_lock_admits_readers_or_one_writer_and_ends_although_its_handle_was_copied(tmp_path):
    path = str(tmp_path / "lock")
    with locked(path, shared=True) as handle, locked(path, shared=True, wait=False):
        copy = os.dup(handle)  # As a forked child has.
        with pytest.raises(BlockingIOError), locked(path, wait=False):
            pass
    with locked(path, wait=False):
        os.close(copy)


def test_formats_are_told_from_what_their_libraries_write():
    def written(write):
        write(stream := io.BytesIO())
        return stream.getvalue()

    files = {"gzip": gzip.compress(b"a"), "bz2": bz2.compress(b"a", 1), "xz": lzma.compress(b"a")}
    files |= {"npy": written(lambda to: np.save(to, 1)), "zip": written(lambda to: np.savez(to, a=1))}
    for name in ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM"):
        files[name] = written(lambda to, name=name: Image.new("RGB", (2, 2)).save(to, name))
    assert [format_of(content[:MAGIC_BYTES]) for content in files.values()] == list(files)
    assert format_of(tarfile.TarInfo("a").tobuf()) == "tar"
    assert format_of(b"") is format_of(b"BMI,age,height,weight\n") is None


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_json_may_be_nested_to_the_limit_and_no_further(opening, closing):
    assert load_json(opening * DEEPEST_JSON + '"[[{"' + closing * DEEPEST_JSON)
    for depth in (DEEPEST_JSON + 1, 200_000):
        with pytest.raises(ValueError, match="nested more than 64 deep"):
            load_json(opening * depth + "1" + closing * depth)


@pytest.mark.parametrize("value", [-1, 11, 1.0, True, "1", None, float("inf")])
def test_a_stored_count_is_whole_and_within_bounds(value):
    assert stored_count("records", 10, most=10) == 10
    with pytest.raises(ValueError, match=r"records is .* from 0 to 10"):
        stored_count("records", value, most=10)
