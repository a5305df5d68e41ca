"""Batch transforms for a loader, which do the same to plain lists and arrays when a model is served.

Each is an immutable, picklable callable, `transform(batch, rng=None) -> batch`, that leaves its input as it
is. Its first argument names the feature to replace, or several to treat alike.
"""

from ._transforms.base import apply
from ._transforms.colours import ColorJitter, GaussianBlur, Grayscale, Normalize, Solarize
from ._transforms.composing import RandomApply, Views
from ._transforms.images import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from ._transforms.joining import Bags, Stack
from ._transforms.language import CausalLM
from ._transforms.missing import Fill
from ._transforms.mixing import MixUp, RandomErasing
from ._transforms.numbers import Bucketize, Log1p, OneHot, Standardize
from ._transforms.padding import Pad, attention_mask, cumulative_lengths
from ._transforms.policies import RandAugment, TrivialAugment
from ._transforms.records import Decode, PerRecord
from ._transforms.stored import from_json, to_json
from ._transforms.words import Hash, Lookup

__all__ = [
    "Bags",
    "Bucketize",
    "CausalLM",
    "CenterCrop",
    "ColorJitter",
    "Decode",
    "Fill",
    "GaussianBlur",
    "Grayscale",
    "Hash",
    "Log1p",
    "Lookup",
    "MixUp",
    "Normalize",
    "OneHot",
    "Pad",
    "PerRecord",
    "RandAugment",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Solarize",
    "Stack",
    "Standardize",
    "TrivialAugment",
    "Views",
    "apply",
    "attention_mask",
    "cumulative_lengths",
    "from_json",
    "to_json",
]

# Pickles then hold the public names, and outlive a move of the private ones.
for _name in __all__:
    globals()[_name].__module__ = __name__
