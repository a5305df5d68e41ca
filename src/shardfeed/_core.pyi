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
    """Bad data: (code, row, number, name)."""

    args: tuple[str, int, int, bytes]

def empty_pool() -> None: ...
def pooled_bytes(size: int, /) -> _Array:
    """As `np.empty(size, np.uint8)`, but usually without the cost of fresh pages."""

def crc32c(data: _Bytes, crc: int = 0) -> int: ...
def crc32c_by_method(data: _Bytes, /) -> dict[str, int]: ...
def masked_crc(data: _Bytes, /) -> int: ...
def find_header(data: _Bytes, /) -> int: ...
def scan_frames(data: _Bytes, /) -> tuple[_Array, int, str, int]:
    """(starts of intact frames, their end, the next frame's fault or "", its claimed payload size)."""

class ArrayFiles:
    """Each file is its path, its size and its two times. Rows come as flat bytes."""

    def __init__(
        self, files: Sequence[tuple[bytes, int, int, int]], offsets: _Array, starts: _Array, row_bytes: int, /
    ) -> None: ...
    def read(self, ids: _Array, gap_bytes: int, most_bytes: int, direct: bool, /) -> _Array: ...
    def ranges(self, ids: _Array, gap_bytes: int, most_bytes: int, /) -> list[tuple[int, int, int]]:
        """(file, offset, length) of the bytes that `copy` must be given."""
    def copy(self, ids: _Array, gap_bytes: int, most_bytes: int, supplied: Sequence[_Array], /) -> _Array: ...

def take_rows(blocks: Sequence[_Array], row_bytes: int, picks: _Array, /) -> _Array: ...

class Cutter:
    def __init__(self, ragged: type, strings: type, sparse: type, /) -> None: ...
    def batches(self, chunk: dict[str, Any], bounds: list[int], /) -> list[dict[str, Any]]: ...

def cut_padded(items: _Array, sizes: _Array, lengths: _Array, /) -> list[_Array]:
    """Views of `items`, one after another, of the shapes (size, length, ...)."""

def expand_ranges(starts: _Array, lengths: _Array, /) -> _Array: ...
def pad_rows(items: _Array, filling: _Array, offsets: _Array, widths: _Array, left: bool, /) -> _Array: ...
def list_of_strings(data: _Array, offsets: _Array, as_text: bool, /) -> list[Any]: ...
def list_of_lists(values: list[Any], offsets: _Array, /) -> list[list[Any]]: ...

class Frames:
    def __len__(self) -> int: ...
    @staticmethod
    def join(parts: Sequence[Frames], /) -> Frames: ...
    def slice(self, start: int, stop: int, /) -> Frames: ...
    def take(self, rows: _Array, /) -> Frames: ...
    def check(self) -> None: ...
    def offsets(self) -> _Array:
        """Where each frame starts in `packed()`, and where the last ends."""

    def packed(self) -> _Array: ...
    def payloads(self) -> list[bytes]: ...
    def keep_keys(self, keys: list[bytes], /) -> Frames: ...
    def with_features(self, changes: Frames, list_keys: list[bytes], /) -> Frames: ...

class ShardMap:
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
    last_offset: int
    damaged_record: int
    def __init__(
        self, shards: tuple[ShardMap, ...], first_ids: _Array, ids: _Array, gap_bytes: int, most_bytes: int, /
    ) -> None: ...
    def reads(self) -> list[tuple[int, int, int]]:
        """(place in `shards`, offset, length) for each read."""

    def run(self, supplied: Sequence[_Bytes], direct: bool = False) -> Frames: ...
    def read_bulk(
        self, rows: _Array, key: bytes, kind: int, array_bytes: int, /
    ) -> tuple[_Array, Frames]: ...

class Parser:
    def __init__(self, requests: list[Any], strict: bool, copied: list[int], joins: list[Any] = ...) -> None:
        """Each request is a `shardfeed._schema.codec.Request`. Those in `copied` are answered again at the end.

        A join is (whether it makes bags, its members), and a member the fields of `JoinMember` in native/join.h.
        """

    def parse(self, frames: Frames, answer: type[_Tuple], /) -> list[_Tuple]:
        """For each request, an `answer` with the fields of `shardfeed._schema.lists.Lists`.

        Members of joins get none. Last, each join gives a flat float32 matrix, or what `make_bags` does.
        """

def make_bags(
    features: list[tuple[_Array, _Array | int, int]], rows: int, /
) -> tuple[_Array, _Array, _Array]:
    """(ids, offsets, the bytes of int32 lengths). A feature is (ids, offsets or the rows' one length, size)."""

def one_hot(ids: _Array, size: int, /) -> _Array:
    """Flat float32."""

def pack_strings(strings: list[str | bytes], /) -> tuple[_Array, _Array]:
    """(data, offsets)."""

class WordTable:
    """See native/words.h."""

    memory: int
    def __len__(self) -> int: ...
    def add(self, data: _Array, offsets: _Array, counts: _Array, /) -> None: ...
    def find(self, data: _Array, offsets: _Array, unknown: int, /) -> tuple[_Array, int]: ...
    def contents(self) -> tuple[_Array, _Array, _Array]:
        """(data, offsets, counts)."""

class MessageParser:
    def __init__(self, fields: list[Any], /) -> None:
        """Each has the attributes of a `Field` in native/message.h."""

    def rewrite(self, frames: Frames, /) -> Frames: ...
    def parse(self, frames: Frames, /) -> list[tuple[_Array, _Array | None, _Array | None, _Array]]:
        """For each field: (values as bytes, string offsets, offsets if it is repeated, whether each is set)."""

class Survey:
    records: int
    strangers: int
    def add_frames(self, data: _Bytes, starts: _Array, /) -> None: ...
    def facts(self) -> list[tuple[Any, ...]]:
        """For each key: its bytes, is_list, and the fields of `shardfeed._schema.infer.KeyFacts`."""

def parse_tensors(
    data: _Bytes, offsets: _Array, dtype: int, item_bytes: int, /
) -> tuple[_Array, _Array, _Array, _Array]:
    """(values, string offsets, ranks, dimensions)."""

def cut_records(
    frames: Frames, tracks: list[Any], steps: _Array, frame_offsets: _Array, index_offset: int, /
) -> tuple[_Array, _Array, _Array, _Array]:
    """(blocks, their offsets, shifts, each track's bytes). A track is (key, is_list, form, kind, item bytes)."""

def piece_crcs(data: _Bytes, offsets: _Array, entry_offsets: _Array, /) -> _Array: ...
def frame_entries(tracks: list[Any], data: _Bytes, offsets: _Array, /) -> Frames: ...
def frame_pieces(track: tuple[Any, ...], data: _Bytes, offsets: _Array, steps: _Array, /) -> Frames: ...
def take_pieces(data: _Bytes, offsets: _Array, rows: _Array, /) -> tuple[_Array, _Array]: ...
def read_ranges(
    files: list[ShardMap], which: _Array, starts: _Array, offsets: _Array, out: _Array, /
) -> None: ...
def hash_strings(data: _Bytes, offsets: _Array, /) -> _Array:
    """Each string's XXH64, as the int64 with the same bits."""

def bucket_strings(data: _Bytes, offsets: _Array, buckets: int, as_tensorflow: bool, /) -> _Array: ...
def bucket_integers(values: _Array, unsigned: bool, buckets: int, as_tensorflow: bool, /) -> _Array: ...
def frame_payloads(data: _Bytes, offsets: _Array, /) -> Frames: ...
def encode(columns: list[Any], rows: int, /) -> Frames:
    """Each column is (key, kind, values as bytes, string offsets or size, row offsets or length, present)."""

class UsualRecords:
    """Appends the values of records to lists, if all are as a `Usual` says. See `_sources/usual.py`."""

    def __init__(self, as_numpy: Callable[[Any], Any], most_bytes: int, /) -> None: ...
    def describe(self, name: str, usual: Any, data: list[Any], rows: list[int], /) -> None: ...
    def add(self, record: object, row: int, /) -> int:
        """Gives the bytes of the values, which are copies. Or it gives -1, and has appended nothing."""

def add_usual_values(items: list[Any], start: int, usual: Any, data: list[Any], rows: list[int], /) -> int:
    """Gives the place of the first item from `start` on that is not usual. Arrays are not copied."""

def join_arrays(arrays: list[Any], dtype: Any, rank: int, /) -> tuple[_Array, _Array]:
    """Their values in this type, and their shapes, both flat."""

def resize(jobs: Sequence[tuple[_Array, float, float, _Array]], /) -> None:
    """Each job is (pixels, the height and width of them to use, output), with uint8 arrays in C order."""

LIBJPEG: str | None  # The version of libjpeg-turbo that the core was built with.

def jpeg_headers(data: _Bytes, offsets: _Array, /) -> _Array:
    """For each string: height, width (0 without a frame header), orientation, 1 if it may be whole, and scans."""

def orientation(exif: bytes, xmp: bytes, /) -> int: ...
def small_png_sizes(data: _Bytes, offsets: _Array, /) -> _Array:
    """For each string: height and width, or zeros unless it is a PNG that `paint` decodes."""

def paint(
    data: _Bytes, encoded: bool, channels: int, sources: _Array, canvases: list[tuple[object, ...]], /
) -> list[int]:
    """Fills the canvases, and gives the files that it left alone. See native/paint.h.

    A source is (start, stop, height, width, transposed, shrink). A canvas is (places in its bytes, axes,
    interpolation, steps, means, deviations, table, channels first, bytes). It has two axes for each source, of
    (low, high, origin, step, length, reversed).
    """

def retouch(values: _Array, sizes: _Array, channels: int, steps: _Array, /) -> None:
    """In place, with a list of (operation, amount) for each picture. See native/retouch.h."""

def erase(values: _Array, patches: _Array, /) -> None:
    """In place. See native/patches.h, also for the next two."""

def swap_patches(values: _Array, patches: _Array, /) -> None: ...
def blend_pairs(rows: _Array, shares: _Array, /) -> None: ...
def copy_runs(source: _Bytes, starts: _Array, sizes: _Array, target: _Array, places: _Array, /) -> None:
    """Copies `sizes[i]` bytes from `starts[i]` to `places[i]`."""

def fill_rows(lengths: _Array, row_length: int, key: int, /) -> tuple[_Array, _Array]:
    """(the items, row by row; where each row starts among them)."""

def number_pieces(lengths: _Array, offsets: _Array, row_length: int, /) -> tuple[_Array, _Array]:
    """The bytes of each place's int32 segment and position."""

def permute(positions: _Array, size: int, key: int, /) -> _Array: ...
def subset(positions: _Array, size: int, count: int, key: int, others: bool, /) -> _Array: ...
def select_bits(positions: _Array, words: _Array, before: _Array, /) -> _Array: ...
def scale(values: _Array, numerator: int, denominator: int, /) -> _Array: ...
def mix(value: int, /) -> int: ...
