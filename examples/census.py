"""Train a linear classifier in JAX on the census CSV, which has no header and ', ' between its cells."""

import jax
import jax.numpy as jnp
import options
import standins

import shardfeed as sf
from shardfeed import transforms as T

NAMES = [
    "age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation",
    "relationship", "race", "gender", "capital_gain", "capital_loss", "hours_per_week",
    "native_country", "income_bracket",
]  # fmt: skip
NUMBERS = ["age", "education_num", "capital_gain", "capital_loss", "hours_per_week"]
WORDS = ["workclass", "education", "marital_status", "occupation", "relationship", "native_country"]

args = options.parse("a CSV laid out as adult.data is", epochs=3)
source = sf.Csv(args.data or standins.adult(), names=NAMES, missing="?")
train, test = sf.convert(source, args.work / "shards").split(0.8, 0.2)

# Types come from the file, and scales and vocabularies from the training rows. A missing number becomes the mean.
lookup = T.Lookup.fit(train, WORDS, on_unknown="extra")
steps = [T.Standardize.fit(train, NUMBERS), T.Fill(NUMBERS, 0), T.Stack(NUMBERS, "numbers")]
steps += [lookup, T.Bags(WORDS, "ids", lookup.size), T.Pad("ids", len(WORDS))]
label = T.Lookup("income_bracket", ["<=50K", ">50K"])
feeding = {"transform": [*steps, label], "x": ["numbers", "ids"], "y": "income_bracket"}
train_batches = train.loader(100, shuffle=True, **feeding).jax()
test_batches = test.loader(1000, **feeding).jax()


def logits(model, x):
    return x["numbers"] @ model["numbers"] + model["words"][x["ids"]].sum(axis=1) + model["bias"]


def loss(model, x, y):
    return jax.nn.softplus(jnp.where(y, -1, 1) * logits(model, x)).mean()


@jax.jit
def update(model, x, y, rate):
    return jax.tree.map(lambda value, slope: value - rate * slope, model, jax.grad(loss)(model, x, y))


# A row that lacks a word is padded with one more id than the words have.
model = {"numbers": jnp.zeros(len(NUMBERS)), "words": jnp.zeros(sum(lookup.size) + 1), "bias": jnp.zeros(())}
for epoch in range(args.epochs):  # Each `for` is one whole epoch, in a new order.
    for x, y in train_batches:
        model = update(model, x, y, 0.5 / (1 + epoch))
    print(f"Epoch {epoch + 1}: last loss {loss(model, x, y):.3f}")

right = sum(int(((logits(model, x) > 0) == y).sum()) for x, y in test_batches)
print(f"Held-out accuracy: {right / len(test):.1%}")

# A server needs only the stored transforms and the weights.
served = T.from_json(T.to_json(steps))
chance = jax.nn.sigmoid(logits(model, T.apply(served, [test[0]])))[0]
print(f"The first held-out person earns {test[0]['income_bracket']}. The model gives >50K {chance:.0%}.")
