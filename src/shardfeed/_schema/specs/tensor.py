"""`Tensor`: a serialized TensorProto."""

from __future__ import annotations

from ... import _core
from ..._arrays import Array, BytesArray, Column, RaggedArray, first_true, offsets_of, shaped_rows
from ..._base.errors import RowError
from ..codec import Codec, Misfit, Request
from ..dtypes import TENSORFLOW_TYPES, DType, DTypeLike, as_dtype, dtype_name, is_string, tensorflow_type
from ..lists import Lists, expect_one_rank
from ..spec import Schema, Shape, ShapeLike, Spec, checked_shape, known_sizes
from .plain import Fixed, expect_length, layout_of

_TYPE_CODES = {name: code for code, name in TENSORFLOW_TYPES.items()}
_TYPE_CODES["str"] = _TYPE_CODES["bytes"]


class Tensor(Spec):
    """The output of `tf.io.serialize_tensor`. A None in `shape` makes the batch ragged.

    ds = sf.open("data/", features={"spectrogram": sf.Tensor("float32", (None, 80))})
    """

    dtype: DType
    shape: Shape | None = None

    def __init__(self, dtype: DTypeLike, shape: ShapeLike | None = None) -> None:
        self._set(dtype=as_dtype(dtype), shape=None if shape is None else checked_shape(shape))


class TensorCodec(Codec[Tensor], of=Tensor):
    """Reads serialized TensorProtos, and checks their type and shape."""

    form = "tensor"
    is_item = True

    def __init__(self, spec: Tensor) -> None:
        self.spec = spec
        self.dtype = spec.dtype
        self.shape = spec.shape
        self.layout = layout_of(spec.shape)

    def requests(self, name: str, known: Schema) -> list[Request]:
        request = super().requests(name, known)[0]
        return [request._replace(utf8=False)]  # A TensorProto is not UTF-8, even if it holds text.

    def build(self, lists: Lists, *others: Lists) -> Column:
        expect_length(self, lists)
        values, ranks, dimensions = self._parse(lists)
        shape = self.shape
        first_rank = int(ranks[0]) if len(ranks) else 0
        rank = first_rank if shape is None else len(shape)
        expect_one_rank(ranks, rank)
        shapes = dimensions.reshape(len(ranks), rank)
        for axis, size in enumerate(shape or ()):
            if size is not None and (row := first_true(shapes[:, axis] != size)) is not None:
                problem = f"its shape is {tuple(shapes[row].tolist())}, not {shape}."
                raise Misfit(row, problem, Tensor(self.dtype))
        if rank == 0 or self.layout == "dense":
            return values.reshape((len(ranks), *known_sizes(shape or ())))
        if rank == 1 or (shape is not None and None not in shape[1:]):
            steps = values.reshape((int(shapes[:, 0].sum()), *known_sizes(shape or ())))
            return RaggedArray(steps, offsets_of(shapes[:, 0]))
        return shaped_rows(values, shapes)

    def _parse(self, lists: Lists) -> tuple[Array | BytesArray, Array, Array]:
        """Return the tensors' flat values, their ranks, and their dimensions end to end."""
        dtype = self.dtype
        name = dtype_name(dtype)
        item_bytes = 1 if is_string(dtype) else dtype.itemsize
        try:
            data, offsets, ranks, dimensions = _core.parse_tensors(
                lists.values, lists.strings(), _TYPE_CODES.get(name, 0), item_bytes
            )
        except _core.Fault as fault:
            code, row, number, _ = fault.args
            if code == "wrong_dtype" and number in TENSORFLOW_TYPES:
                found = TENSORFLOW_TYPES[number]
                problem = f"the tensor holds {found}, not {name}."
                raise Misfit(row, problem, Tensor(found, self.shape)) from None
            if code == "too_large":
                raise RowError(row, "the tensor's shape claims over 2 GiB, which is the limit.") from None
            raise Misfit(row, "these bytes are not a serialized tensor.", Fixed(bytes)) from None
        values = BytesArray(data, offsets, dtype) if is_string(dtype) else data.view(dtype)
        return values, ranks, dimensions

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        tensor = f"tf.io.parse_tensor({stored}, {tensorflow_type(self.dtype)})"
        return tensor if seen is None else f"tf.ensure_shape({tensor}, {list(seen)})"
