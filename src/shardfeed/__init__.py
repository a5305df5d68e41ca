"""Convert data to TFRecord shards, and feed any TFRecord to Keras, TensorFlow, PyTorch or JAX.

    source --convert--> shards + manifest --open--> Dataset --loader--> batches

A Dataset is a schema, a length and `read(ids)`. An order is a pure function from (seed, epoch, position) to
ids. A Loader reads ahead along an order, so length, splits, ranks and resuming are arithmetic on positions.
"""

import importlib as _importlib
import typing as _typing

from ._arrays import BytesArray, RaggedArray, SparseArray
from ._base.errors import CorruptRecordError, SchemaError, ShardfeedError, ShardfeedWarning, SourceError
from ._dataset.dataset import Dataset
from ._loading.loader import Loader
from ._opening import open
from ._schema.specs import (
    Audio,
    Boxes,
    Fixed,
    Hashed,
    Image,
    Json,
    Mask,
    Raw,
    Sequence,
    Sparse,
    Spec,
    Tensor,
    VarLen,
)

if _typing.TYPE_CHECKING:
    from . import transforms
    from ._dataset.combining import concat, mix
    from ._dataset.payloads import parse
    from ._sources.images import ImageFolder
    from ._sources.tables import Csv
    from ._writing.convert import convert
    from ._writing.writer import Writer

__version__ = "0.2.0"

__all__ = [
    "Audio",
    "Boxes",
    "BytesArray",
    "CorruptRecordError",
    "Csv",
    "Dataset",
    "Fixed",
    "Hashed",
    "Image",
    "ImageFolder",
    "Json",
    "Loader",
    "Mask",
    "RaggedArray",
    "Raw",
    "SchemaError",
    "Sequence",
    "ShardfeedError",
    "ShardfeedWarning",
    "SourceError",
    "Sparse",
    "SparseArray",
    "Spec",
    "Tensor",
    "VarLen",
    "Writer",
    "concat",
    "convert",
    "mix",
    "open",
    "parse",
    "transforms",
]

# A training job should not wait for code that it does not use to be imported.
_LAZY = {
    "Csv": "._sources.tables",
    "ImageFolder": "._sources.images",
    "Writer": "._writing.writer",
    "concat": "._dataset.combining",
    "mix": "._dataset.combining",
    "parse": "._dataset.payloads",
    "convert": "._writing.convert",
    "transforms": ".transforms",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'shardfeed' has no attribute {name!r}")
        module = _importlib.import_module(_LAZY[name], __name__)
        value = module if name == "transforms" else getattr(module, name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
