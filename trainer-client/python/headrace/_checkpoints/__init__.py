"""How checkpoints are stored. Nothing here imports PyTorch.

A checkpoint is a manifest, a list of contents, and files of raw tensor bytes. A *base* can be
restored alone. A *link* holds what has changed since its *parent*, the checkpoint before it. A
*chain* is a base and the links that follow it. Most bases are links too, so that a server which has
the parent need not read the whole model again.
"""

import os

from headrace._checkpoints.catalog import Catalog, Location


def read_recipe(folder: Location, *, key: str | os.PathLike[str] | None = None) -> bytes:
    """The job, schema and fitted artifact of the latest checkpoint."""
    catalog = Catalog(folder, key)
    return catalog.with_latest(catalog.recipe)
