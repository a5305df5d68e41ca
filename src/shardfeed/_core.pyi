"""The C++ core. The headers in native/ hold the contracts."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

_Tuple = TypeVar("_Tuple", bound=tuple[Any, ...])
_Array: TypeAlias = np.ndarray[Any, Any]
_Bytes: TypeAlias = bytes | bytearray | memoryview | _Array

MOST_PAYLOAD_BYTES: int
MOST_FEATURES: int
MOST_SCANS: int
WIDEST_SIGMA: float
ZLIB: bool
DEEPEST_FIELD: int

class Fault(Exception):
    """The core found bad data. The arguments are (code, row, number, name)."""

    args: tuple[str, int, int, bytes]

def empty_pool() -> None: ...
def pooled_bytes(size: int, /) -> _Array:
    """Allocate as `np.empty(size, np.uint8)` does, but usually without the cost of fresh pages."""

def crc32c(data: _Bytes, crc: int = 0) -> int: ...
def crc32c_by_method(data: _Bytes, /) -> dict[str, int]: ...
def masked_crc(data: _Bytes, /) -> int: ...
def find_header(data: _Bytes, /) -> int: ...
def scan_frames(data: _Bytes, /) -> tuple[_Array, int, str, int]:
    """Return (starts of intact frames, their end, the next frame's fault or "", its claimed payload size)."""

class ArrayFiles:
    """Reads the rows of arrays that lie in files, as flat bytes. A file is given as its path, size and two times."""

    def __init__(
        self, files: Sequence[tuple[bytes, int, int, int]], offsets: _Array, starts: _Array, row_bytes: int, /
    ) -> None: ...
    def read(self, ids: _Array, gap_bytes: int, most_bytes: int, direct: bool, /) -> _Array: ...
    def ranges(self, ids: _Array, gap_bytes: int, most_bytes: int, /) -> list[tuple[int, int, int]]:
        """Return (file, offset, length) for each range of bytes that `copy` must be given."""
    def copy(self, ids: _Array, gap_bytes: int, most_bytes: int, supplied: Sequence[_Array], /) -> _Array: ...

def take_rows(blocks: Sequence[_Array], row_bytes: int, picks: _Array, /) -> _Array: ...

class Cutter:
    """Cuts a chunk's columns into batches of views. It is given the three array types."""

    def __init__(self, ragged: type, strings: type, sparse: type, /) -> None: ...
    def batches(self, chunk: dict[str, Any], bounds: list[int], /) -> list[dict[str, Any]]: ...

def cut_padded(items: _Array, sizes: _Array, lengths: _Array, /) -> list[_Array]:
    """Cut `items` into consecutive views, each of shape (size, length, ...)."""

def expand_ranges(starts: _Array, lengths: _Array, /) -> _Array: ...
def pad_rows(items: _Array, filling: _Array, offsets: _Array, widths: _Array, left: bool, /) -> _Array: ...
def list_of_strings(data: _Array, offsets: _Array, as_text: bool, /) -> list[Any]: ...
def list_of_lists(values: list[Any], offsets: _Array, /) -> list[list[Any]]: ...

class Frames:
    """A sequence of records in memory, each with its length and CRCs."""

    def __len__(self) -> int: ...
    @staticmethod
    def join(parts: Sequence[Frames], /) -> Frames: ...
    def slice(self, start: int, stop: int, /) -> Frames: ...
    def take(self, rows: _Array, /) -> Frames: ...
    def check(self) -> None: ...
    def offsets(self) -> _Array:
        """Return where each frame starts in `packed()`, and where the last ends."""

    def packed(self) -> _Array: ...
    def payloads(self) -> list[bytes]: ...
    def keep_keys(self, keys: list[bytes], /) -> Frames: ...
    def with_features(self, changes: Frames, list_keys: list[bytes], /) -> Frames: ...

class ShardMap:
    """One shard's file and index, in the form that `Gather` reads by."""

    memory: int
    def __init__(
        self,
        records: _Array,
        offsets: _Array,
        frame_bytes: int,
        path: bytes,
        size: int,
        modified_ns: int,
        spacing: int,
        witnessed_records: _Array,
        witness_crcs: _Array,
        /,
    ) -> None: ...
    def most_frame_size(self) -> int: ...

def frame_sizes(shards: list[ShardMap], first_ids: _Array, ids: _Array, /) -> _Array: ...

class Gather:
    """Plans and makes the reads that fetch records by id."""

    last_offset: int
    damaged_record: int
    def __init__(
        self, shards: tuple[ShardMap, ...], first_ids: _Array, ids: _Array, gap_bytes: int, most_bytes: int, /
    ) -> None: ...
    def reads(self) -> list[tuple[int, int, int]]:
        """Return (place in `shards`, offset, length) for each read."""

    def run(self, supplied: Sequence[_Bytes], direct: bool = False) -> Frames: ...
    def read_bulk(
        self, rows: _Array, key: bytes, kind: int, array_bytes: int, /
    ) -> tuple[_Array, Frames]: ...

class Parser:
    """Parses chosen features of Examples and SequenceExamples into columns."""

    def __init__(self, requests: list[Any], strict: bool, copied: list[int], joins: list[Any] = ...) -> None:
        """Each request is a `shardfeed._schema.codec.Request`. Those in `copied` are answered again at the end.

        A join is (whether it makes bags, its members), and a member the fields of `JoinMember` in native/join.h.
        """

    def parse(self, frames: Frames, answer: type[_Tuple], /) -> list[_Tuple]:
        """Return an `answer` for each request, with the fields of `shardfeed._schema.lists.Lists`.

        Members of joins get none. Last, each join gives a flat float32 matrix, or what `make_bags` does.
        """

def make_bags(
    features: list[tuple[_Array, _Array | int, int]], rows: int, /
) -> tuple[_Array, _Array, _Array]:
    """Return (ids, offsets, the bytes of int32 lengths). A feature is (ids, offsets or the rows' one length, size)."""

def one_hot(ids: _Array, size: int, /) -> _Array:
    """Return a row of `size` float32 for each id, as one flat array."""

def pack_strings(strings: list[str | bytes], /) -> tuple[_Array, _Array]:
    """Return the strings end to end, as (data, offsets)."""

class WordTable:
    """A hash table that numbers and counts strings. See native/words.h."""

    memory: int
    def __len__(self) -> int: ...
    def add(self, data: _Array, offsets: _Array, counts: _Array, /) -> None: ...
    def find(self, data: _Array, offsets: _Array, unknown: int, /) -> tuple[_Array, int]: ...
    def contents(self) -> tuple[_Array, _Array, _Array]:
        """Return the words and their counts, as (data, offsets, counts)."""

class MessageParser:
    """Parses chosen fields of protobuf messages that are not Examples."""

    def __init__(self, fields: list[Any], /) -> None:
        """Each field has the attributes of a `Field` in native/message.h."""

    def rewrite(self, frames: Frames, /) -> Frames: ...
    def parse(self, frames: Frames, /) -> list[tuple[_Array, _Array | None, _Array | None, _Array]]:
        """Return for each field: (values as bytes, string offsets, offsets if it is repeated, whether each is set)."""

class Survey:
    """Collects the facts about each key from which a schema is inferred."""

    records: int
    strangers: int
    def add_frames(self, data: _Bytes, starts: _Array, /) -> None: ...
    def facts(self) -> list[tuple[Any, ...]]:
        """Return for each key: its bytes, is_list, and the fields of `shardfeed._schema.infer.KeyFacts`."""

def parse_tensors(
    data: _Bytes, offsets: _Array, dtype: int, item_bytes: int, /
) -> tuple[_Array, _Array, _Array, _Array]:
    """Parse serialized TensorProtos into (values, string offsets, ranks, dimensions)."""

def cut_records(
    frames: Frames, tracks: list[Any], steps: _Array, frame_offsets: _Array, index_offset: int, /
) -> tuple[_Array, _Array, _Array, _Array]:
    """Find the pieces of records, and return (blocks, their offsets, shifts, each track's bytes).

    A track is (key, is_list, form, kind, item bytes). See native/pieces.h.
    """

def piece_crcs(data: _Bytes, offsets: _Array, entry_offsets: _Array, /) -> _Array: ...
def frame_entries(tracks: list[Any], data: _Bytes, offsets: _Array, /) -> Frames: ...
def frame_pieces(track: tuple[Any, ...], data: _Bytes, offsets: _Array, steps: _Array, /) -> Frames: ...
def take_pieces(data: _Bytes, offsets: _Array, rows: _Array, /) -> tuple[_Array, _Array]: ...
def read_ranges(
    files: list[ShardMap], which: _Array, starts: _Array, offsets: _Array, out: _Array, /
) -> None: ...
def hash_strings(data: _Bytes, offsets: _Array, /) -> _Array:
    """Return each string's XXH64, as the int64 with the same bits."""

def bucket_strings(data: _Bytes, offsets: _Array, buckets: int, as_tensorflow: bool, /) -> _Array: ...
def bucket_integers(values: _Array, unsigned: bool, buckets: int, as_tensorflow: bool, /) -> _Array: ...
def frame_payloads(data: _Bytes, offsets: _Array, /) -> Frames: ...
def encode(columns: list[Any], rows: int, /) -> Frames:
    """Encode rows as framed Examples.

    Each column is (key, kind, values as bytes, string offsets or size, row offsets or length, present).
    """

class UsualRecords:
    """Appends the values of records to lists, if all are as a `Usual` says. See `_sources/usual.py`."""

    def __init__(self, as_numpy: Callable[[Any], Any], most_bytes: int, /) -> None: ...
    def describe(self, name: str, usual: Any, data: list[Any], rows: list[int], /) -> None: ...
    def add(self, record: object, row: int, /) -> int:
        """Append copies of a record's values, and return their bytes.

        If it is not usual, append nothing and return -1.
        """

def add_usual_values(items: list[Any], start: int, usual: Any, data: list[Any], rows: list[int], /) -> int:
    """Append the usual items from `start` on, and return the place of the first other. Arrays are not copied."""

def join_arrays(arrays: list[Any], dtype: Any, rank: int, /) -> tuple[_Array, _Array]:
    """Return the arrays' values in this dtype, and their shapes, both flat."""

def resize(jobs: Sequence[tuple[_Array, float, float, _Array]], /) -> None:
    """Resize pictures. Each job is (pixels, the height and width of them to use, output), of uint8 in C order."""

LIBJPEG: str | None  # The version of libjpeg-turbo that the core was built with.

def jpeg_headers(data: _Bytes, offsets: _Array, /) -> _Array:
    """Return each string's height, width (0 without a frame header), orientation, 1 if it may be whole, and scans."""

def orientation(exif: bytes, xmp: bytes, /) -> int: ...
def small_png_sizes(data: _Bytes, offsets: _Array, /) -> _Array:
    """Return each string's height and width, or zeros unless it is a PNG that `paint` decodes."""

def paint(
    data: _Bytes, encoded: bool, channels: int, sources: _Array, canvases: list[tuple[object, ...]], /
) -> list[int]:
    """Fill the canvases, and return the files that were left alone. See native/paint.h.

    A source is (start, stop, height, width, transposed, shrink). A canvas is (places in its bytes, axes,
    interpolation, steps, means, deviations, table, channels first, bytes). It has two axes for each source, of
    (low, high, origin, step, length, reversed).
    """

def retouch(values: _Array, sizes: _Array, channels: int, steps: _Array, /) -> None:
    """Change pictures in place, by a list of (operation, amount) for each. See native/retouch.h."""

def erase(values: _Array, patches: _Array, /) -> None:
    """Erase patches of pictures in place. native/patches.h describes this function and the next two."""

def swap_patches(values: _Array, patches: _Array, /) -> None: ...
def blend_pairs(rows: _Array, shares: _Array, /) -> None: ...
def copy_runs(source: _Bytes, starts: _Array, sizes: _Array, target: _Array, places: _Array, /) -> None:
    """Copy `sizes[i]` bytes from `starts[i]` to `places[i]`, for each `i`."""

def fill_rows(lengths: _Array, row_length: int, key: int, /) -> tuple[_Array, _Array]:
    """Pack items into rows. Return the items row by row, and where each row starts among them."""

def number_pieces(lengths: _Array, offsets: _Array, row_length: int, /) -> tuple[_Array, _Array]:
    """Return the int32 segment and position of each place in packed rows, as two arrays of bytes."""

def permute(positions: _Array, size: int, key: int, /) -> _Array: ...
def subset(positions: _Array, size: int, count: int, key: int, others: bool, /) -> _Array: ...
def select_bits(positions: _Array, words: _Array, before: _Array, /) -> _Array: ...
def scale(values: _Array, numerator: int, denominator: int, /) -> _Array: ...
def mix(value: int, /) -> int: ...
