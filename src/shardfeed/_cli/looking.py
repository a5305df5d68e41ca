"""What `inspect`, `report` and `head` share: TFRecords are read as they are, and any other source in excerpts."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._base.threads import thread_count
from .._sources.base import SourceContext
from .arguments import add_list, add_shared
from .sources import add_source_options, source_of

if TYPE_CHECKING:
    from .._writing.excerpts import ChooseRows, Excerpt


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="TFRecords or any other source: a folder, file, glob or URL"
    )
    add_list(parser, "--select", "NAME", "the features to show")
    add_shared(parser, "--split", "--storage-options", "--message")
    add_source_options(parser)


@contextlib.contextmanager
def excerpt(args: argparse.Namespace, choose: ChooseRows) -> Iterator[Excerpt]:
    from .._writing.convert import checked_select  # TFRecords need none of this.
    from .._writing.excerpts import excerpt_of

    context = SourceContext(
        args.storage_options, thread_count(None), None, checked_select(args.select), args.split
    )
    with excerpt_of(source_of(args), context, choose) as found:
        yield found
