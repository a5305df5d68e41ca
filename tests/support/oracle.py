"""torchvision, to compare pictures with.

Its wheel is built for CUDA, so beside PyTorch's CPU build its compiled operators do not load and importing it fails.
Transformers and Lightning import it wherever they find it. So the Makefile puts it in a folder off the path.
"""

import functools
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

FOLDER = Path(sys.prefix, "oracle")


@functools.cache
def torchvision_transforms():
    """Its `transforms.v2`, which needs none of those operators."""
    if not (FOLDER / "torchvision").exists():
        pytest.skip(f"needs torchvision in {FOLDER}, which `make test` installs")
    registrations = "torchvision._meta_registrations"
    sys.modules[registrations] = types.ModuleType(registrations)
    with mock.patch.object(sys, "path", [*sys.path, str(FOLDER)]):
        from torchvision.transforms import v2
    for name in [name for name in sys.modules if name.partition(".")[0] == "torchvision"]:
        del sys.modules[name]
    return v2


def through_torch(function, pixels):
    """What a function of a (channels, height, width) tensor makes of an array that has its channels last."""
    import torch

    return function(torch.from_numpy(np.array(pixels)).permute(2, 0, 1)).permute(1, 2, 0).numpy()
