"""Converting small tables, and reading them back as plain lists."""

import tempfile
from pathlib import Path

import numpy as np

import shardfeed as sf


def columns_of(dataset):
    return {name: column.tolist() for name, column in dataset.read(np.arange(len(dataset))).items()}


def converted(source, folder, **options):
    """The columns of the source, once it is converted into a new folder inside `folder`."""
    return columns_of(sf.convert(source, Path(tempfile.mkdtemp(dir=folder)), **options))
