"""Train a linear classifier in JAX on the census CSV, which has no header and ', ' between its cells."""

import jax
import jax.numpy as jnp
import numpy as np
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
DEFAULTS = dict.fromkeys(NUMBERS, 0) | dict.fromkeys(WORDS, "Unknown")


def assemble(batch, rng):
    x = np.column_stack([batch[name] for name in NUMBERS + WORDS])
    return {"x": x, "y": np.asarray(batch["income_bracket"]) == ">50K"}


args = options.parse("a CSV laid out as adult.data is", epochs=3)
source = sf.Csv(args.data or standins.adult(), names=NAMES, missing="?", defaults=DEFAULTS)

# Types come from the file, and scales and vocabularies from the training rows.
train, test = sf.convert(source, args.work / "shards").split(0.8, 0.2)
lookups = [T.Lookup.fit(train, name, on_unknown="extra") for name in WORDS]
steps = [T.Standardize.fit(train, name) for name in NUMBERS] + lookups
steps += [T.OneHot(lookup.features, lookup.size) for lookup in lookups]
train_batches = train.loader(100, shuffle=True, transform=[*steps, assemble], x="x", y="y").jax()
test_batches = test.loader(1000, transform=[*steps, assemble], x="x", y="y").jax()


def logits(model, x):
    return x @ model["weights"] + model["bias"]


def loss(model, x, y):
    return jax.nn.softplus(jnp.where(y, -1, 1) * logits(model, x)).mean()


@jax.jit
def update(model, x, y, rate):
    return jax.tree.map(lambda value, slope: value - rate * slope, model, jax.grad(loss)(model, x, y))


model = {"weights": jnp.zeros(len(NUMBERS) + sum(lookup.size for lookup in lookups)), "bias": jnp.zeros(())}
for epoch in range(args.epochs):  # Each `for` is one whole epoch, in a new order.
    for x, y in train_batches:
        model = update(model, x, y, 0.5 / (1 + epoch))
    print(f"Epoch {epoch + 1}: last loss {loss(model, x, y):.3f}")

right = sum(int(((logits(model, x) > 0) == y).sum()) for x, y in test_batches)
print(f"Held-out accuracy: {right / len(test):.1%}")

# A server needs only the stored transforms and the weights.
served = T.from_json(T.to_json(steps))
request = T.apply(served, {name: [value] for name, value in test[0].items()})
chance = jax.nn.sigmoid(logits(model, assemble(request, None)["x"]))[0]
print(f"The first held-out person earns {test[0]['income_bracket']}. The model gives >50K {chance:.0%}.")
