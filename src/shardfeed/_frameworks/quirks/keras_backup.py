"""Keras's backup, with a loader's place in it. Keras has no public hook for the moment of saving."""

from __future__ import annotations

import json
import os
from typing import Any

import keras

from ..._base.errors import UsageError
from ..._loading.cursor import Cursor
from . import is_known
from .keras import Call, current_call

_KEY = "shardfeed"


class Backup(keras.callbacks.BackupAndRestore):  # type: ignore[misc]
    """A `BackupAndRestore` that also keeps a loader's place.

    The place goes into Keras's own metadata file, so that the two are copied and deleted together.
    """

    def __init__(self, cursor: Cursor, folder: str | os.PathLike[str], **options: Any) -> None:
        if "://" in os.fspath(folder):
            raise UsageError(f"keras_backup needs a local or mounted folder, not {folder!r}.")
        if not (is_known("keras") and hasattr(super(), "_save_model")):
            raise UsageError(
                f"keras_backup does not know Keras {keras.__version__}.",
                "Save loader.state_dict() in a callback.",
            )
        super().__init__(os.fspath(folder), **options)
        self.cursor = cursor
        self.steps_restored = self._steps_done = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self.steps_restored = 0
        super().on_train_begin(logs)
        if not os.path.exists(self._training_metadata_path):
            return
        metadata = self._metadata()
        if _KEY in metadata:
            self.cursor.load_state_dict(metadata[_KEY]["loader"])
            self.steps_restored = metadata[_KEY]["steps"]
            return
        # Between two epochs no state is needed, since `fit` tells the loader which one comes next.
        is_between_epochs = self.save_freq == "epoch" and not metadata["batch"]
        if not is_between_epochs:
            raise UsageError(
                f"The backup in {self.backup_dir} has no loader state, and may be from the middle of an epoch, "
                "so records would be repeated.",
                "To start that epoch afresh, use keras.callbacks.BackupAndRestore for this run. To start "
                "training afresh, delete the folder.",
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Keras sets this only when an epoch ends, so a backup in a resumed run's first epoch would say 0.
        self._current_epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps_done = self.steps_restored + batch + 1
        super().on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.steps_restored = self._steps_done = 0
        super().on_epoch_end(epoch, logs)

    def _save_model(self) -> None:
        super()._save_model()
        metadata = self._metadata()
        steps = self._steps_done
        call = current_call()
        is_over = steps >= call.steps if call is not None and call.steps else self.cursor.current.over
        # After an epoch's last step nothing is left of it, and Keras must not run it again.
        if steps and is_over:
            metadata["epoch"] += 1
            steps = 0
        metadata[_KEY] = {"loader": self.cursor.state_dict(), "steps": steps}
        with open(f"{self._training_metadata_path}.new", "w") as file:
            json.dump(metadata, file)
        os.replace(file.name, self._training_metadata_path)

    def _metadata(self) -> dict[str, Any]:
        with open(self._training_metadata_path) as file:
            return dict(json.load(file))


def steps_restored(call: Call, cursor: Cursor) -> int:
    """Return how many steps of this Keras epoch a backup says were taken already."""
    callbacks = () if call.callbacks is None else call.callbacks.callbacks
    backups = (other for other in callbacks if isinstance(other, Backup) and other.cursor is cursor)
    return next((backup.steps_restored for backup in backups), 0)
