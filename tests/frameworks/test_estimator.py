"""Estimators ended with TensorFlow 2.15, which has an environment of its own, with NumPy 1.26."""

import json
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PYTHON = Path(__file__).parents[2] / ".venv-estimator" / "bin" / "python"

PROGRAM = """
import json, sys
import numpy as np, tensorflow as tf
import shardfeed as sf

folder, rng = sys.argv[1], np.random.default_rng(0)
labels = np.arange(203) // 102
records = (
    {"id": i, "x": rng.normal(4 * label - 2, 1, 2).astype("float32"), "label": label, "city": f"c{i % 3}",
     "tags": np.arange(i % 3 + 1)}
    for i, label in enumerate(labels.tolist())
)
ds = sf.convert(records, f"{folder}/ds")
names = ["id", "x", "city", "tags"]
train = ds.loader(16, shuffle=True, x=names, y="label")
trained = []

def model_fn(features, labels, mode):
    city = tf.one_hot(tf.strings.to_hash_bucket_fast(features["city"], 4), 4)
    tags = tf.cast(features["tags"].row_lengths(), tf.float32)[:, None]
    logits = tf.compat.v1.layers.dense(tf.concat([features["x"], city, tags], 1), 2)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, {"id": features["id"]})
    loss = tf.compat.v1.losses.sparse_softmax_cross_entropy(labels, logits)
    step = tf.compat.v1.train.GradientDescentOptimizer(0.2).minimize(loss, tf.compat.v1.train.get_global_step())
    record = tf.numpy_function(lambda ids: trained.extend(ids.tolist()), [features["id"]], [])
    metrics = {"accuracy": tf.compat.v1.metrics.accuracy(labels, tf.argmax(logits, 1))}
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=tf.group(step, record), eval_metric_ops=metrics)

estimator = tf.estimator.Estimator(model_fn, f"{folder}/model")
scores, _ = tf.estimator.train_and_evaluate(
    estimator,
    tf.estimator.TrainSpec(lambda: train.tf().repeat(), max_steps=3 * len(train)),
    tf.estimator.EvalSpec(ds.loader(16, x=names, y="label").tf, steps=None),
)
estimator.train(train.tf)
print(json.dumps({
    "accuracy": float(scores["accuracy"]),
    "steps": int(scores["global_step"]),
    "trained": trained,
    "predicted": [int(row["id"]) for row in estimator.predict(ds.loader(16, x=names).tf)],
}))
"""


@pytest.mark.skipif(not PYTHON.exists(), reason="needs .venv-estimator, with TensorFlow 2.15 and shardfeed")
def test_train_and_evaluate(tmp_path):
    done = subprocess.run([PYTHON, "-c", PROGRAM, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found, ids = json.loads(done.stdout.splitlines()[-1]), list(range(203))
    assert found["steps"] == 39
    assert found["accuracy"] > 0.95
    epochs = [found["trained"][start : start + 203] for start in range(0, len(found["trained"]), 203)]
    assert [sorted(epoch) for epoch in epochs] == [ids] * 4
    assert len(set(map(tuple, epochs))) == 4
    assert found["predicted"] == ids


KERAS_2 = """
import json, sys
import numpy as np, tensorflow as tf
import shardfeed as sf

ds = sf.convert({"id": np.arange(100, dtype="float32")[:, None]}, f"{sys.argv[1]}/ds")
seen = []

def loss(wanted, found):
    seen.extend(wanted[:, 0].numpy().tolist())
    return found * 0

model = tf.keras.Sequential([tf.keras.layers.Dense(1, kernel_initializer="ones")])
model.compile("sgd", loss, run_eagerly=True)
batches = ds.loader(10, x="id", y="id").tf()
model.fit(batches, epochs=2, verbose=0)
print(json.dumps({"trained": seen, "predicted": model.predict(batches, verbose=0)[:, 0].tolist()}))
"""


@pytest.mark.skipif(not PYTHON.exists(), reason="needs .venv-estimator, with TensorFlow 2.15 and shardfeed")
def test_keras_2_trains_shuffled_and_predicts_in_order(tmp_path):
    done = subprocess.run([PYTHON, "-c", KERAS_2, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found, ids = json.loads(done.stdout.splitlines()[-1]), list(range(100))
    first, second = found["trained"][:100], found["trained"][100:]
    assert sorted(first) == sorted(second) == ids and ids != first != second
    assert found["predicted"] == ids
