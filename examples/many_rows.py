"""Train a dense Keras network on rows made in a loop, or on many files as one dataset.

The full job is --rows 100000000, which needs 20 GB of disk under --work.
"""

import keras
import options
import standins

import shardfeed as sf

args = options.parse(
    "a folder or quoted glob of .npz or .tfrecord files with 'features' and a one-hot 'label'",
    rows=1_000_000,
    epochs=3,
    labels=(None, "a quoted glob of .npy files of labels; data is then one of .npy files of features"),
)
shards = args.work / "shards"

if args.data:
    source = {"features": args.data, "label": args.labels} if args.labels else args.data
    sf.convert(source, shards)
elif not (shards / "shardfeed.json").exists():  # A Writer cannot tell what it will be given.
    with sf.Writer(shards) as writer:
        for batch in standins.dense_batches(args.rows):
            writer.write_batch(batch)

# The shuffle takes a fixed amount of memory, and Keras knows the length: no repeat, no steps_per_epoch.
train, test = sf.open(shards).split(0.95, 0.05)
train_batches = train.loader(1024, shuffle=True, x="features", y="label").keras()
test_batches = test.loader(1024, x="features", y="label").keras()

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input(train[0]["features"].shape),
        keras.layers.Dense(64, activation="relu"),
        keras.layers.Dense(len(train[0]["label"]), activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "categorical_crossentropy", metrics=["accuracy"])
model.fit(train_batches, epochs=args.epochs, verbose=2)
print(f"Held-out accuracy: {model.evaluate(test_batches, verbose=0)[1]:.1%}")
