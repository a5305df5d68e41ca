"""Batches as the Keras backend in use takes them, and clear words for those that it cannot take."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from ..._arrays import RaggedArray, SparseArray
from ..._base.errors import SchemaError, UsageError, listing
from ..._loading.epochs import Epochs
from ..._loading.feed import first_batch
from ..columns import in_32_bits, is_text, map_columns, named_columns
from ..quirks.keras import Call

_TEXT_LAYERS = ("StringLookup", "TextVectorization", "Hashing", "HashedCrossing", "FeatureSpace")


class Inputs:
    """A function from a loader's batch to what Keras takes. Any thread may call it."""

    def __init__(self, epochs: Epochs) -> None:
        self._outputs = epochs.options.outputs
        self._backend = keras.backend.backend()
        self._narrows = _narrows(self._backend)
        self._signature = None
        self._model_rounds = False  # On TensorFlow 64 bits reach the model, which may cast them itself.
        if self._backend == "tensorflow":
            from ..tf.signature import Signature

            self._signature = Signature(epochs)
        first = first_batch(epochs) if self._signature is None else self._signature.sample
        self._text = [name for name, column in named_columns(self._outputs, first) if is_text(column)]
        if self._text and self._signature is None:
            raise self._text_error(f"Keras on {self._backend} takes only numbers")
        self._first = self(first)

    def __call__(self, batch: Any) -> tuple[Any, ...]:
        if self._signature is None:
            return _as_tuple(map_columns(self._outputs, self._convert, batch))
        if self._model_rounds:
            map_columns(self._outputs, _expect_whole_parts_kept, batch)
        return _as_tuple(self._signature.for_keras(batch))

    def peek(self, index: int) -> tuple[Any, ...]:
        """Return a batch for Keras to learn types and shapes from."""
        return self._first if self._signature is None else _as_tuple(self._signature.sample_for_keras(index))

    def _convert(self, name: str, column: Any) -> Any:
        if isinstance(column, RaggedArray):
            raise SchemaError(
                f"{name!r} has rows of different lengths, and Keras on {self._backend} has no ragged inputs.",
                "Pad it in a transform, with sf.transforms or .pad(), or leave it out with x=.",
            )
        if isinstance(column, SparseArray):
            return self._sparse(name, column, self._convert(name, column.values))
        if self._narrows and isinstance(column, np.ndarray):
            return in_32_bits(name, column, f"Keras on {self._backend}", "use a float64 model on TensorFlow")
        return column

    def _sparse(self, name: str, column: SparseArray, values: Any) -> Any:
        if self._backend == "jax":
            import jax

            from ..jax import sparse_entries

            return sparse_entries(name, column, values).placed(jax.device_put)
        if self._backend == "torch":
            from ..torch import as_tensor

            return as_tensor({}, name, SparseArray(column.indices, values, column.offsets, column.size))
        raise SchemaError(
            f"{name!r} is sparse, and Keras on {self._backend} has no sparse inputs.",
            "Call .to_dense() on it in a transform.",
        )

    def expect_fit_for(self, call: Call) -> None:
        """Raise for faults that only the model can show, and that Keras would report from deep inside a step."""
        model = call.model
        has_float64 = self._signature is not None and any(
            f.dtype == np.float64 for f in self._signature.forms
        )
        self._model_rounds = has_float64 and _computes_in_32_bits(model)
        if self._text and not _takes_text(model):
            raise self._text_error("the model has no string input or text layer")
        if call.method != "predict" and len(self._first) == 1 and _needs_targets(model):
            raise UsageError(
                f"{call.method}() needs targets for the model's loss, but these batches hold only inputs.",
                "Name both, as in ds.loader(..., x='image', y='label').",
            )

    def _text_error(self, reason: str) -> SchemaError:
        return SchemaError(
            f"{listing(map(repr, self._text))} {'hold' if len(self._text) > 1 else 'holds'} text, but {reason}.",
            "Name only the model's inputs and targets with x= and y=, or turn the text into numbers "
            "with sf.transforms or sf.Hashed.",
        )


def _as_tuple(batch: Any) -> tuple[Any, ...]:
    return batch if isinstance(batch, tuple) else (batch,)


def _expect_whole_parts_kept(name: str, column: Any) -> None:
    if isinstance(column, np.ndarray) and column.dtype == np.float64:
        in_32_bits(name, column, "the model", "give the model float64 inputs")


def _computes_in_32_bits(model: Any) -> bool:
    """Return whether the model casts float64 inputs to float32.

    A subclassed model declares no inputs, and casts them as its own policy says.
    """
    dtypes = [tensor.dtype for tensor in getattr(model, "inputs", None) or ()]
    return "float64" not in (*dtypes, model.compute_dtype) and bool(dtypes or model.autocast)


def _narrows(backend: str) -> bool:
    if backend == "tensorflow" or getattr(keras.config, "x64_mode", lambda: "off")() != "off":
        return False
    if backend == "jax":
        from ..jax import narrows

        return narrows()
    return True


def _takes_text(model: Any) -> bool:
    """Return whether the model can take text. A subclassed model declares no inputs, so it is assumed to."""
    inputs = getattr(model, "inputs", None)
    if not inputs and not isinstance(model, keras.Sequential):
        return True
    return any(tensor.dtype == "string" for tensor in inputs or ()) or _has_text_layer(model)


def _has_text_layer(layer: Any) -> bool:
    return type(layer).__name__ in _TEXT_LAYERS or any(map(_has_text_layer, getattr(layer, "layers", ())))


def _needs_targets(model: Any) -> bool:
    """Return whether the model is sure to need a `y`.

    A model with steps of its own may find its targets in x.
    """
    stock = all(
        getattr(type(model), step) is getattr(keras.Model, step)
        for step in ("train_step", "test_step", "compute_loss")
    )
    losses = keras.tree.flatten(getattr(model, "loss", None))
    # A loss of the user's own may ignore its targets.
    return stock and any(
        isinstance(loss, str) or getattr(loss, "__module__", "").startswith("keras.") for loss in losses
    )
