"""`Tensor`: a serialized TensorProto."""

from __future__ import annotations

from ... import _core
from ..._arrays import Array, BytesArray, Column, RaggedArray, first_true, offsets_of, shaped_rows
from ..._base.errors import RowError
from ..codec import Codec, Misfit, Request
from ..dtypes import TENSORFLOW_TYPES, DType, as_dtype, dtype_name, is_string, tensorflow_type
from ..lists import Lists, expect_one_rank
from ..spec import Schema, Shape, ShapeLike, Spec, checked_shape, known_sizes
from .plain import Fixed, expect_length

_TYPE_CODES = {name: code for code, name in TENSORFLOW_TYPES.items()} | {"str": 7}


class Tensor(Spec):
    """The output of `tf.io.serialize_tensor`. A None in `shape` makes the batch ragged."""

    dtype: DType
    shape: Shape | None = None

    def __init__(self, dtype: object, shape: ShapeLike | None = None) -> None:
        self._set(dtype=as_dtype(dtype), shape=None if shape is None else checked_shape(shape))


class TensorCodec(Codec[Tensor], of=Tensor):
    form, is_item = "tensor", True

    def __init__(self, spec: Tensor) -> None:
        self.spec, self.dtype, self.shape = spec, spec.dtype, spec.shape
        self.layout = "open" if spec.shape is None else "ragged" if None in spec.shape else "dense"

    def requests(self, name: str, known: Schema) -> list[Request]:
        return [super().requests(name, known)[0]._replace(utf8=False)]  # Whatever it holds, it is no text.

    def build(self, lists: Lists, *others: Lists) -> Column:
        expect_length(self, lists)
        values, ranks, dimensions = self._parse(lists)
        shape = self.shape
        rank = len(shape) if shape is not None else int(ranks[0]) if len(ranks) else 0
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
        dtype, name = self.dtype, dtype_name(self.dtype)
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
        return BytesArray(data, offsets, dtype) if is_string(dtype) else data.view(dtype), ranks, dimensions

    def tensorflow_code(self, stored: str, seen: Shape | None) -> str:
        tensor = f"tf.io.parse_tensor({stored}, {tensorflow_type(self.dtype)})"
        return tensor if seen is None else f"tf.ensure_shape({tensor}, {list(seen)})"
