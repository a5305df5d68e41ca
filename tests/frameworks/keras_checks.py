"""`Loader.keras()` on the backend that KERAS_BACKEND names. test_keras.py runs this file on each."""

import gc
import inspect
import json
import threading
import time
import warnings

import keras
import numpy as np
import pytest
import recipes
import scipy.sparse
import trainer_properties
from keras import ops

import shardfeed as sf

gc.freeze()  # So that collecting does not go through all that the frameworks have imported.
BACKEND = keras.backend.backend()
RECORDS, BATCH, STEPS = 37, 8, 5
IDS = np.arange(RECORDS)
MATRIX = scipy.sparse.csr_matrix(np.random.default_rng(0).integers(0, 8, (RECORDS, 6)) // 6, dtype="float32")


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    columns = {
        "id": IDS[:, None],
        "label": IDS.astype("float32"),
        "weight": (IDS % 2).astype("float32"),
        "name": np.array([f"n{i}" for i in IDS]),
        "matrix": MATRIX,
    }
    return sf.convert(columns, tmp_path_factory.mktemp("data") / "ds")


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    """The first two batches of 4 are equally wide, and the third is wider."""
    records = [{"tokens": np.arange(1, n + 1)} for n in (1, 3, 2, 2, 3, 1, 1, 2, 7, 1)]
    return sf.convert(records, tmp_path_factory.mktemp("data") / "lists")


class Recorder(keras.layers.Layer):
    """Writes the ids that training sees into a weight, which works inside every backend's compiled step."""

    def build(self, shape):
        self.log = self.add_weight(shape=(400,), initializer="zeros", trainable=False)
        self.count = self.add_weight(shape=(), initializer="zeros", dtype="int32", trainable=False)
        self.idle = self.add_weight(shape=(), initializer="zeros")

    def call(self, ids, training=False):
        if training:
            places = self.count + ops.cumsum(ops.ones_like(ids, "int32"), axis=0, dtype="int32") - 1
            self.log.assign(ops.scatter_update(ops.copy(self.log), places, ids[:, 0]))
            self.count.assign(places[-1, 0] + 1)
        return ids + 0 * self.idle


def recording_model(**options):
    model = keras.Sequential([keras.Input((1,)), Recorder()])
    model.compile("sgd", "mae", **options)
    return model


def seen(model):
    """The ids trained on since the last call."""
    layer = model.layers[0]
    ids = layer.log.numpy()[: int(layer.count.numpy())].astype(int).tolist()
    layer.count.assign(0)
    return ids


@pytest.fixture(scope="module")
def shared_model():
    return recording_model()


@pytest.fixture
def model(shared_model):
    seen(shared_model)
    shared_model._initial_epoch = None  # A restored backup leaves it set.
    return shared_model


def shuffled(ds, **options):
    return ds.loader(BATCH, shuffle=True, seed=3, x="id", y="label", **options)


def expected(ds, first_step, stop_step, **options):
    """The ids in those steps of plain loops over the loader."""
    loader, batches = shuffled(ds, **options), []
    while len(batches) < stop_step:
        batches += [x[:, 0].tolist() for x, _ in loader]
    return [i for batch in batches[first_step:stop_step] for i in batch]


def loader_threads():
    """Those that stay. TensorFlow's prefetching may fetch a batch or two after a call has returned."""
    for _ in range(200):
        threads = [thread for thread in threading.enumerate() if thread.name == "shardfeed"]
        if not threads:
            break
        time.sleep(0.05)
    return threads


class Crash(Exception):
    pass


class AtStep(keras.callbacks.Callback):
    """Calls `action(model)` when the run's `step`th step is done."""

    def __init__(self, step, action):
        super().__init__()
        self.left, self.action = step, action

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left:
            self.action(self.model)


def crash(model):
    raise Crash


def test_fit_gets_the_loaders_epochs_and_a_second_fit_goes_on(ds):
    model, loader = recording_model(), shuffled(ds)
    batches = loader.keras()
    assert isinstance(batches, keras.utils.PyDataset)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        history = model.fit(batches, validation_data=shuffled(ds).keras(), epochs=3, verbose=0)
    assert history.params["steps"] == len(batches) == STEPS
    assert history.history["val_loss"] == [0, 0, 0]
    ids = seen(model)
    assert ids == expected(ds, 0, 3 * STEPS)
    epochs = np.reshape(ids, (3, RECORDS))
    assert (np.sort(epochs) == IDS).all() and len({tuple(epoch) for epoch in epochs}) == 3
    model.fit(batches, validation_data=batches, epochs=2, verbose=0)
    model.fit(loader.keras(), shuffle=False, verbose=0)
    assert seen(model) == expected(ds, 3 * STEPS, 6 * STEPS)
    assert loader.epoch == 6
    assert (loader._feed.reader._held is None) == (BACKEND == "tensorflow")  # It keeps the loader.
    assert not loader_threads()


@pytest.mark.parametrize("steps", [1, 2, 5, 7])
def test_steps_per_epoch_cuts_one_unbroken_stream(ds, model, steps):
    loader = shuffled(ds)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model.fit(loader.keras(), steps_per_epoch=steps, epochs=4, verbose=0)
    assert not loader_threads()
    model.fit(loader.keras(), steps_per_epoch=steps, verbose=0)
    assert seen(model) == expected(ds, 0, 5 * steps)


def test_initial_epoch_goes_where_an_unbroken_run_would_be(ds, model):
    model.fit(shuffled(ds).keras(), initial_epoch=2, epochs=4, verbose=0)
    assert seen(model) == expected(ds, 2 * STEPS, 4 * STEPS)
    model.fit(shuffled(ds).keras(), initial_epoch=2, epochs=4, steps_per_epoch=3, verbose=0)
    assert seen(model) == expected(ds, 6, 12)
    loader = shuffled(ds)
    loader.set_epoch(7)
    model.fit(loader.keras(), initial_epoch=2, epochs=3, verbose=0)
    assert seen(model) == expected(ds, 7 * STEPS, 8 * STEPS)


def test_predict_and_evaluate_get_every_record_in_order_and_move_nothing(ds, model):
    loader = shuffled(ds)
    batches = loader.keras()
    for _ in range(2):
        assert model.predict(batches, steps=2, verbose=0)[:, 0].tolist() == IDS[: 2 * BATCH].tolist()
        assert model.predict(batches, verbose=0)[:, 0].tolist() == IDS.tolist()
    assert model.predict(ds.loader(BATCH, x="id").keras(), verbose=0)[:, 0].tolist() == IDS.tolist()
    errors = ds.loader(BATCH, shuffle=True, seed=3, x="id", y="weight").keras()
    for _ in range(2):
        assert model.evaluate(errors, verbose=0) == pytest.approx(np.mean(IDS - IDS % 2))
        sampled = np.array(expected(ds, 0, 2))
        assert model.evaluate(errors, steps=2, verbose=0) == pytest.approx(np.mean(sampled - sampled % 2))
    assert loader.state_dict() == shuffled(ds).state_dict()
    assert not loader_threads()


def test_indexing_is_repeatable_and_a_loop_is_an_epoch(ds):
    batches = shuffled(ds).keras()
    for index in (3, 0, 3, 4):
        assert batches[index][0][:, 0].tolist() == expected(ds, index, index + 1)
    with pytest.raises(IndexError):
        batches[STEPS]
    assert [i for _ in range(2) for x, _ in batches for i in x[:, 0]] == expected(ds, 0, 2 * STEPS)
    with pytest.raises(sf.ShardfeedError, match="threads="):
        batches.workers = 4


def test_a_caller_other_than_keras_own_methods_gets_epochs_through_the_hooks(ds):
    batches, ids = shuffled(ds).keras(), []
    for _ in range(2):
        batches.on_epoch_begin()
        ids += [i for index in range(len(batches)) for i in batches[index][0][:, 0]]
        batches.on_epoch_end()
    assert ids == expected(ds, 0, 2 * STEPS)


def test_the_state_counts_steps_taken_and_not_batches_prefetched(ds, model):
    loader, states = shuffled(ds), []

    def stop(model):
        states.append(loader.state_dict())
        model.stop_training = True

    batches = loader.keras()
    model.fit(batches, validation_data=batches, epochs=3, callbacks=[AtStep(7, stop)], verbose=0)
    assert states == [loader.state_dict()]
    assert not loader_threads()
    resumed = shuffled(ds)
    resumed.load_state_dict(json.loads(json.dumps(states[0])))
    model.fit(resumed.keras(), initial_epoch=1, epochs=3, verbose=0)
    assert seen(model) == expected(ds, 0, 3 * STEPS)


@pytest.mark.parametrize(
    ("save_freq", "steps", "crashes"),
    [("epoch", None, [7]), (1, None, [7, 2]), (1, None, [5, 1]), (2, 3, [5, 3]), ("epoch", 3, [7])],
)
@pytest.mark.filterwarnings("ignore:Your input ran out of data")
def test_a_backup_resumes_at_the_very_batch(ds, model, tmp_path, save_freq, steps, crashes):
    def run(*others):
        seen(model)  # The backup brings back the ids trained on before it.
        loader = shuffled(ds)
        backup = loader.keras_backup(tmp_path / "backup", save_freq=save_freq)
        model.fit(loader.keras(), epochs=3, steps_per_epoch=steps, callbacks=[backup, *others], verbose=0)

    for step in crashes:
        with pytest.raises(Crash):
            run(AtStep(step, crash))
    run()
    gc.collect()
    assert not loader_threads()
    assert seen(model) == expected(ds, 0, 3 * (steps or STEPS))
    assert not (tmp_path / "backup").exists()


@pytest.mark.parametrize("save_freq", ["epoch", 1])
def test_a_backup_of_keras_alone_resumes_only_between_epochs(ds, model, tmp_path, save_freq):
    def run(loader, *callbacks):
        seen(model)
        model.fit(loader.keras(), epochs=2, callbacks=list(callbacks), verbose=0)

    def plain():
        return keras.callbacks.BackupAndRestore(str(tmp_path), save_freq=save_freq)

    with pytest.raises(Crash):
        run(shuffled(ds), plain(), AtStep(7, crash))
    loader = shuffled(ds)
    backup = loader.keras_backup(tmp_path, save_freq=save_freq)
    if save_freq == "epoch":
        run(loader, backup)
        assert seen(model) == expected(ds, 0, 2 * STEPS)
        return
    with pytest.raises(sf.ShardfeedError, match="has no loader state"):
        run(loader, backup)
    run(shuffled(ds), plain())
    assert seen(model)[-RECORDS:] == expected(ds, 0, 2 * STEPS)[RECORDS:]


class Seen(keras.callbacks.Callback):
    """Passes on the ids of each step. It comes before the backup, which a crash forestalls."""

    def __init__(self, step):
        super().__init__()
        self.step, self.before = step, 0

    def on_train_batch_begin(self, batch, logs=None):
        self.before = int(self.model.layers[0].count.numpy())

    def on_train_batch_end(self, batch, logs=None):
        layer = self.model.layers[0]
        self.step(layer.log.numpy()[self.before : int(layer.count.numpy())])


def test_the_manuals_recipe_as_each_of_two_ranks_and_then_alone(ds, model, tmp_path, monkeypatch):
    """These ranks share nothing but their checkpoints, so they take turns. test_trainers.py has a real pair."""

    def train(loader, step):
        seen(model)
        model._initial_epoch = None
        changes = [("[backup]", "[seen, backup], verbose=0")]
        recipes.run_recipe("Keras backups", changes, loader=loader, model=model, seen=Seen(step))

    monkeypatch.chdir(tmp_path)
    part, reports = ds[: trainer_properties.RECORDS], []
    for rank, ranks in ("02", "12", "01"):
        for name, value in {
            "RANK": rank,
            "WORLD_SIZE": ranks,
            "TEST_RANK": rank,
            "TEST_RANKS": ranks,
        }.items():
            monkeypatch.setenv(name, value)
        reports.append(recipes.scenarios("keras", train, part, x="id", y="label"))
    for expect in trainer_properties.PROPERTIES:
        expect(part, *reports)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow changes malloc")
def test_large_blocks_still_come_from_the_heap(ds, model):
    model.fit(shuffled(ds).keras(), verbose=0)
    assert not recipes.mapped_blocks()


def test_steps_per_execution(ds):
    model, loader = recording_model(steps_per_execution=2), shuffled(ds)
    model.fit(loader.keras(), epochs=2, verbose=0)
    assert seen(model) == expected(ds, 0, 2 * STEPS)
    assert loader.epoch == 2


def test_an_error_reaches_the_caller_as_itself_and_the_batches_stay_usable(ds, model):
    armed = []

    def fail(batch, rng):
        if armed and 20 in batch["id"]:
            raise Crash("record 20")
        return batch

    batches = shuffled(ds, transform=fail).keras()
    armed.append(True)
    for method in (model.fit, model.evaluate, model.predict):
        with pytest.raises(Crash, match="record 20"):
            method(batches, verbose=0)
        assert not loader_threads()
    armed.clear()
    seen(model)
    model.fit(batches, verbose=0)
    assert sorted(seen(model)) == IDS.tolist()


def test_threads_stop_after_ctrl_c(ds, model):
    def interrupt(model):
        raise KeyboardInterrupt

    batches = shuffled(ds[np.tile(IDS, 500)]).keras()
    with pytest.raises(KeyboardInterrupt):
        model.fit(batches, callbacks=[AtStep(2, interrupt)], verbose=0)
    gc.collect()
    assert not loader_threads()


def test_predict_may_not_borrow_the_batches_that_fit_is_using(ds, model):
    batches = shuffled(ds).keras()
    with pytest.raises(sf.ShardfeedError, match="middle of an epoch"):
        model.fit(batches, callbacks=[AtStep(2, lambda m: m.predict(batches, verbose=0))], verbose=0)


def test_dict_inputs_sample_weights_and_class_weights(ds, model):
    inputs = {"id": keras.Input((1,), name="id"), "weight": keras.Input((), name="weight")}
    both = keras.Model(inputs, inputs["id"] + 100 * ops.expand_dims(inputs["weight"], 1))
    predicted = both.predict(ds.loader(BATCH, x=["weight", "id"]).keras(), verbose=0)
    assert predicted[:, 0].tolist() == (IDS + 100 * (IDS % 2)).tolist()
    weighted = ds.loader(BATCH, x="id", y="weight", sample_weight="weight").keras()
    loss = np.mean((IDS - 1) * (IDS % 2))
    assert model.evaluate(weighted, verbose=0) == pytest.approx(loss)
    history = model.fit(ds.loader(BATCH, x="id", y="weight").keras(), class_weight={0: 0, 1: 1}, verbose=0)
    assert history.history["loss"] == [pytest.approx(loss)]


def test_sparse_inputs(ds):
    sparse = {} if BACKEND == "torch" else {"sparse": True}
    model = keras.Sequential([keras.Input((6,), **sparse), keras.layers.Dense(1, use_bias=False)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    batches = ds[:32].loader(16, x="matrix", y="label").keras()
    losses = model.fit(batches, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    np.testing.assert_allclose(model.predict(batches, verbose=0), MATRIX[:32] @ model.get_weights()[0], 1e-5)


def test_ragged_inputs_work_or_say_how_to_pad(lists):
    loader = lists.loader(4, x="tokens")
    if BACKEND != "tensorflow":
        with pytest.raises(sf.SchemaError, match=r"'tokens' has rows of different lengths.*Pad it"):
            loader.keras()
        return
    import tensorflow as tf

    tokens = keras.Input((None,), ragged=True, dtype="int64")
    total = keras.layers.Lambda(lambda rows: tf.reduce_sum(rows, axis=1), output_shape=())(tokens)
    predicted = keras.Model(tokens, total).predict(loader.keras(), verbose=0)
    assert predicted.tolist() == [record["tokens"].sum() for record in lists]


def test_padded_widths_may_change_after_the_first_two_batches(lists):
    tokens = keras.Input((None,))
    loader = lists.loader(4, x="tokens", transform=lambda batch, _: {"tokens": batch["tokens"].pad()})
    predicted = keras.Model(tokens, ops.sum(tokens, axis=1)).predict(loader.keras(), verbose=0)
    assert predicted.tolist() == [record["tokens"].sum() for record in lists]


def test_forgetting_y_is_named(ds, model):
    for method in (model.fit, model.evaluate):
        with pytest.raises(sf.ShardfeedError, match=r"needs targets.*y='label'"):
            method(ds.loader(BATCH, x="id").keras(), verbose=0)
    with pytest.raises(sf.ShardfeedError, match="needs targets"):
        model.fit(ds.select("id", "label").loader(BATCH).keras(), verbose=0)
    with pytest.raises(sf.ShardfeedError, match="needs targets"):
        model.fit(shuffled(ds).keras(), validation_data=ds.loader(BATCH, x="id").keras(), verbose=0)


def test_text_is_named_unless_the_model_takes_it(ds, model):
    with pytest.raises(sf.SchemaError, match=r"'name' holds text.*x= and y="):
        model.fit(ds.loader(BATCH, x=["id", "name"], y="label").keras(), verbose=0)
    if BACKEND == "tensorflow":
        lookup = keras.layers.StringLookup(vocabulary=[f"n{i}" for i in IDS])
        text_model = keras.Sequential([keras.Input((), dtype="string"), lookup])
        assert (
            text_model.predict(ds.loader(BATCH, x="name").keras(), verbose=0).tolist() == (IDS + 1).tolist()
        )


@pytest.mark.parametrize(
    "value", [np.int64(2**40 + 5), np.int64(-(2**31) - 1), np.float64(1e300), np.float64(1.7e9 + 1)]
)
def test_values_that_the_backend_would_change_are_refused(tmp_path, model, value):
    values = np.ones((20, 1), value.dtype)
    values[-1] = value
    batches = sf.convert({"wide": values}, tmp_path / "wide").loader(BATCH, x="wide").keras()
    if BACKEND == "tensorflow":
        assert batches[2][0][-1] == value
    if BACKEND != "tensorflow" or value.dtype == np.float64:
        with pytest.raises(sf.SchemaError, match=rf"'wide' holds .*narrows {value.dtype}"):
            model.predict(batches, verbose=0)


def test_no_batches_at_all_is_an_error(ds):
    with pytest.raises(sf.ShardfeedError, match="no records"):
        ds[:0].loader(BATCH, x="id").keras()


@pytest.mark.skipif(BACKEND != "tensorflow", reason="tf.distribute is TensorFlow's")
def test_under_a_tensorflow_strategy(ds, monkeypatch):
    import tensorflow as tf

    with tf.distribute.OneDeviceStrategy("/cpu:0").scope():
        model = recording_model()
    model.fit(shuffled(ds).keras(), steps_per_epoch=3, epochs=3, verbose=0)
    assert seen(model) == expected(ds, 0, 9)
    monkeypatch.setattr(model.distribute_strategy.extended, "_in_multi_worker_mode", lambda: True)
    with pytest.raises(sf.ShardfeedError, match="world_size=1"):
        model.fit(shuffled(ds, rank=0, world_size=2).keras(), verbose=0)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only there does Keras prefetch through tf.data")
def test_keras_prefetches_two_batches_without_the_autotuner(ds):
    model, pipelines = recording_model(), []
    spy = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: pipelines.append(model._eval_epoch_iterator._distributed_dataset)
    )
    train, val = (ds.loader(BATCH, x="id", y="label").keras() for _ in range(2))
    model.fit(train, validation_data=val, callbacks=[spy], verbose=0)
    (stage,) = pipelines
    assert stage.options().autotune.enabled is False
    sizes = []
    while stage._inputs():
        sizes += [int(stage._buffer_size)] if "Prefetch" in type(stage).__name__ else []
        (stage,) = stage._inputs()
    assert sizes == [2]


def test_a_callback_that_indexes_gets_the_true_batches_and_takes_none_from_fit(ds, model):
    train, val, got = shuffled(ds).keras(), ds.loader(BATCH, x="id", y="label").keras(), []

    def look(model):
        got.extend([i for index in range(len(each)) for i in each[index][0][:, 0]] for each in (val, train))

    model.fit(train, validation_data=val, epochs=2, callbacks=[AtStep(STEPS + 2, look)], verbose=0)
    assert got == [IDS.tolist(), expected(ds, STEPS, 2 * STEPS)]
    assert seen(model) == expected(ds, 0, 2 * STEPS)


@pytest.mark.parametrize("hooks", [False, True])
def test_someones_dataset_around_ours_gets_the_batch_that_it_asks_for(ds, model, hooks):
    inner, asked = shuffled(ds).keras(), []

    class Mine(keras.utils.PyDataset):
        num_batches = STEPS
        if hooks:
            on_epoch_begin, on_epoch_end = inner.on_epoch_begin, inner.on_epoch_end

        def __getitem__(self, index):
            asked.append((index, inner[index][0][:, 0].tolist()))
            return inner[index]

    model.fit(Mine(), verbose=0)
    assert sorted(seen(model)) == IDS.tolist()
    assert [ids for index, ids in asked if ids != expected(ds, index, index + 1)] == []


def test_predicting_through_someones_dataset_moves_nothing(ds, model):
    loader = ds.loader(BATCH, x="id")
    inner, fresh = loader.keras(), loader.state_dict()

    class Mine(keras.utils.PyDataset):
        num_batches, on_epoch_begin, on_epoch_end = STEPS, inner.on_epoch_begin, inner.on_epoch_end

        def __getitem__(self, index):
            return inner[index]

    assert model.predict(Mine(), verbose=0)[:, 0].tolist() == IDS.tolist()
    assert loader.state_dict() == fresh


@pytest.mark.parametrize("renamed", ["epoch", "callbacks", "steps_per_epoch", "fit"])
def test_a_fit_that_has_changed_is_stopped_and_a_loop_still_works(ds, model, monkeypatch, renamed):
    fit = inspect.unwrap(keras.Model.fit)
    names = tuple(f"new_{name}" if name == renamed else name for name in fit.__code__.co_varnames)
    code = fit.__code__.replace(co_varnames=names, co_name="train" if renamed == "fit" else "fit")
    monkeypatch.setattr(fit, "__code__", code)
    batches = shuffled(ds).keras()
    with pytest.raises(sf.ShardfeedError, match=r"cannot tell whether Keras .* is training"):
        model.fit(batches, epochs=2, verbose=0)
    for x, y in batches:
        model.train_on_batch(x, y)
    assert sorted(np.ravel(seen(model)).tolist()) == IDS.tolist()


def test_a_width_that_no_sample_shows_to_vary_is_open(tmp_path):
    records = [{"tokens": np.ones(3 if i in (202, 203) else 16, "int32")} for i in range(400)]
    loader = sf.convert(records, tmp_path / "ds").loader(2, x="tokens", transform=sf.transforms.Pad("tokens"))
    tokens = keras.Input((None,))
    predicted = keras.Model(tokens, ops.sum(tokens, axis=1)).predict(loader.keras(), verbose=0)
    assert predicted.tolist() == [len(record["tokens"]) for record in records]


def test_ordinary_rounding_is_silent(tmp_path, model):
    values = np.array([[1 / 3], [2.99999999999], [2**23 + 0.75], [2**24 + 0.5], [1e10], [np.nan], [-np.inf]])
    predicted = model.predict(sf.convert({"x": values}, tmp_path / "ds").loader(4, x="x").keras(), verbose=0)
    np.testing.assert_array_equal(predicted, values.astype("float32"))


def by_default(ds, **options):
    return ds.loader(BATCH, seed=3, x="id", y="label", **options)


def test_by_default_only_fit_shuffles(ds, model):
    loader = by_default(ds)
    batches = loader.keras()
    model.fit(batches, validation_data=batches, epochs=2, verbose=0)
    assert seen(model) == expected(ds, 0, 2 * STEPS)
    assert model.predict(batches, verbose=0)[:, 0].tolist() == IDS.tolist()
    assert [i for _, y in loader for i in y] == IDS.tolist()
    model.fit(batches, shuffle=False, verbose=0)
    model.fit(by_default(ds, shuffle=False).keras(), verbose=0)
    assert seen(model) == 2 * IDS.tolist()
    next(iter(loader))  # A peek begins epoch 4 in order.
    model.fit(batches, steps_per_epoch=3, epochs=3, verbose=0)
    assert seen(model) == expected(ds, 5 * STEPS, 5 * STEPS + 9)


def test_a_default_loader_resumes_its_shuffled_epoch(ds, model):
    loader, resumed, states = by_default(ds), by_default(ds), []
    model.fit(loader.keras(), callbacks=[AtStep(2, lambda _: states.append(loader.state_dict()))], verbose=0)
    seen(model)
    resumed.load_state_dict(states[0])
    model.fit(resumed.keras(), epochs=2, verbose=0)
    assert seen(model) == expected(ds, 2, 2 * STEPS)


def test_fit_shuffles_a_default_loader_behind_other_kinds_of_data(ds, model):
    def generator(loader):
        while True:
            yield from loader

    class Mine(keras.utils.PyDataset):
        num_batches, inner = STEPS, by_default(ds).keras()

        def __getitem__(self, index):
            return self.inner[index]

    kinds = [generator(by_default(ds)), Mine()]
    if BACKEND == "tensorflow":
        kinds.append(by_default(ds).tf())
    if BACKEND == "torch":
        import torch

        kinds.append(torch.utils.data.DataLoader(by_default(ds).torch(), batch_size=None))
    for data in kinds:
        model.fit(data, steps_per_epoch=STEPS, verbose=0)
        ids = seen(model)
        assert sorted(ids) == IDS.tolist() and np.mean(np.diff(ids) == 1) < 0.3, data
    for data in kinds[1:]:
        assert model.predict(data, verbose=0)[:, 0].tolist() == IDS.tolist()


@pytest.mark.parametrize("size", [{"batch_size": BATCH}, {"batch_size": 1}, {"global_batch_size": 12}])
def test_every_rank_evaluates_and_predicts_all_the_records(ds, model, monkeypatch, size):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("WORLD_SIZE", "4")
    errors, loss = ds.loader(x="id", y="weight", **size).keras(), np.mean(IDS - IDS % 2)
    assert model.evaluate(errors, verbose=0) == pytest.approx(loss)
    assert model.predict(errors, verbose=0)[:, 0].tolist() == IDS.tolist()
    history = model.fit(by_default(ds).keras(), validation_data=errors, epochs=2, verbose=0).history
    assert history["val_loss"] == pytest.approx([loss, loss])
    assert seen(model) == expected(ds, 0, 4, rank=3, world_size=4)


def test_other_kinds_of_data_are_refused_where_they_would_evaluate_only_a_share(ds, model):
    loader = by_default(ds, rank=0, world_size=2)
    with pytest.raises(sf.ShardfeedError, match=r"needs every record.*loader\.keras\(\)"):
        model.evaluate((batch for batch in loader), steps=len(loader), verbose=0)


@pytest.mark.parametrize("size", [{"batch_size": 4}, {"batch_tokens": 21, "max_shapes": 4, "shuffle": True}])
def test_predictions_line_up_with_the_records_under_buckets(lists, size):
    tokens = keras.Input((None,))
    loader = lists.loader(x="tokens", bucket_by="tokens", transform=sf.transforms.Pad("tokens"), **size)
    predicted = keras.Model(tokens, ops.sum(tokens, axis=1)).predict(loader.keras(), verbose=0)
    assert predicted.tolist() == [record["tokens"].sum() for record in lists]
