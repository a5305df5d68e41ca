"""Train a Keras CNN on a folder of JPEGs for each class, resized once, when they are converted."""

import keras
import numpy as np
import options
import standins
from keras import layers

import shardfeed as sf


def centred_bgr(batch, rng):
    return batch | {"image": batch["image"][..., ::-1] - np.float32(116.779)}


args = options.parse("a folder with a folder of images for each class", rows=1000, epochs=3)
source = args.data or standins.cats_and_dogs(args.work, args.rows)

dataset = sf.convert(sf.ImageFolder(source, size=(150, 150)), args.work / "shards")
train, test = dataset.split(0.8, 0.2, stratify="label")
augment = [sf.transforms.RandomFlip("image"), centred_bgr]
train_batches = train.loader(16, shuffle=True, transform=augment, x="image", y="label").keras()
test_batches = test.loader(16, transform=centred_bgr, x="image", y="label").keras()

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((150, 150, 3)),
        layers.Rescaling(1 / 128),
        layers.Conv2D(8, 5, strides=3, activation="relu"),
        layers.Conv2D(16, 3, strides=2, activation="relu"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(len(dataset.class_names["label"]), activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train_batches, epochs=args.epochs, verbose=2)
print(f"Held-out accuracy: {model.evaluate(test_batches, verbose=0)[1]:.1%}")
