"""Train a Keras CNN on an .npz that is larger than memory."""

import keras
import options
import standins
from keras import layers

import shardfeed as sf

args = options.parse("an .npz with the arrays 'image' and 'label'", rows=1000, epochs=4)
source = args.data or standins.big_array(args.work, args.rows)

# The .npz is streamed, never loaded. The shards remember each array's type and shape.
dataset = sf.convert(source, args.work / "shards")
train, validation, test = dataset.split(0.8, 0.1, 0.1, stratify="label")
train_batches = train.loader(16, shuffle=True, x="image", y="label").keras()
validation_batches = validation.loader(16, x="image", y="label").keras()
test_batches = test.loader(16, x="image", y="label").keras()

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input(dataset[0]["image"].shape),
        layers.Rescaling(2, offset=-1),
        layers.AveragePooling2D(4),
        layers.Conv2D(8, 5, strides=2, activation="relu"),
        layers.Conv2D(16, 3, strides=2, activation="relu"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(dataset.select("label").describe()["label"]["max"] + 1, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train_batches, validation_data=validation_batches, epochs=args.epochs, verbose=2)
print(f"Held-out accuracy: {model.evaluate(test_batches, verbose=0)[1]:.1%}")
