"""Lightning on one process, where its epoch of steps need not be a loader's. test_trainers.py has it on two."""

import contextlib
import logging

import numpy as np
import pytest
from recipes import Crash

import shardfeed as sf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:lightning")]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return sf.convert({"id": np.arange(100)}, tmp_path_factory.mktemp("data") / "ds")


@pytest.fixture(scope="module")
def fit():
    """Runs `Trainer.fit` from the folder's last checkpoint, and gives the ids of each step before `stop`."""
    import lightning
    import torch

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

    class Recorder(lightning.LightningModule):
        def __init__(self, stop, scheduled):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []
            self.stop, self.scheduled = stop, scheduled

        def training_step(self, batch):
            if len(self.seen) == self.stop:
                raise Crash
            self.seen.append([None if part is None else part.tolist() for part in batch])
            return self.weight * 1

        def configure_optimizers(self):
            assert not self.scheduled or self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 0.1)

    def run(
        folder, loaders, mode="max_size_cycle", stop=None, every=1, scheduled=False, workers=0, **options
    ):
        module = Recorder(stop, scheduled)
        saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, save_last=True, every_n_train_steps=every)
        batches = [loader.torch() for loader in loaders]
        if workers:
            batches = [
                torch.utils.data.DataLoader(one, batch_size=None, num_workers=workers) for one in batches
            ]
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=[saver], **quiet, **options)
        with contextlib.suppress(Crash):
            trainer.fit(module, lightning.pytorch.utilities.CombinedLoader(batches, mode), ckpt_path="last")
        return module.seen

    return run


@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ({"mode": "max_size_cycle"}, [2, 2, 1, 3]),
        ({"mode": "max_size_cycle", "every": None}, [5, 5]),
        ({"mode": "max_size"}, [2, 2, 1, 3]),
        ({"mode": "max_size", "workers": 1}, [3, 2]),
        ({"mode": "max_size", "scheduled": True}, [3, 2, 1]),
        ({"mode": "min_size"}, [1, 1, 2]),
        ({"limit_train_batches": 3}, [2, 1, 1]),
    ],
)
def test_combined_loaders_resume_as_an_unbroken_run(ds, fit, tmp_path, options, stops):
    def run(name, stop=None):
        return fit(tmp_path / name, [ds[:rows].loader(2, x="id") for rows in (10, 4)], stop=stop, **options)

    whole = run("whole")
    assert [step for stop in (*stops, None) for step in run("parts", stop)] == whole
    assert whole[0][0] != [0, 1]


@pytest.mark.parametrize("scheduled", [False, True])
@pytest.mark.parametrize(("stop", "size"), [(4, 20), (7, 25), (4, 7), (10, 7), (10, 25)])
def test_every_epoch_is_whole_after_the_batch_size_has_changed(ds, fit, tmp_path, stop, size, scheduled):
    steps = fit(tmp_path, [ds.loader(10, x="id")], stop=stop, scheduled=scheduled)
    steps += fit(tmp_path, [ds.loader(size, x="id")], scheduled=scheduled)
    epochs = np.reshape([row for (batch,) in steps for row in batch], (-1, len(ds)))
    assert np.sort(epochs).tolist() == 3 * [list(range(len(ds)))]


def test_an_unknown_version_must_be_told_whether_to_shuffle(ds, fit, tmp_path, monkeypatch):
    monkeypatch.setattr("lightning.pytorch.__version__", "3.0.0")
    with pytest.raises(sf.ShardfeedError, match=r"lightning.pytorch 3.0.0.*shuffle=True"):
        fit(tmp_path / "refused", [ds.loader(10, x="id")])
    seen = np.ravel(fit(tmp_path / "told", [ds.loader(10, x="id", shuffle=True)])).reshape(3, 100)
    assert (np.sort(seen) == np.arange(100)).all() and (seen[0] != seen[1]).any()
