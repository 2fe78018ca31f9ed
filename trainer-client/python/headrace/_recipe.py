"""Tells which parts of a trained model still mean the same under another job."""

import json
from dataclasses import dataclass

from headrace import _native


@dataclass(frozen=True)
class Changes:
    tables: dict[str, str | None]
    """For each embedding table of both jobs: None if its ids keep their meaning, or else why not."""
    dense: list[int | None]
    """For each new dense column, the old one that meant the same."""
    labels: list[int | None]


def compare(old: bytes, new: bytes) -> Changes:
    """Takes what `Loader.recipe` gave for each job."""
    return Changes(**json.loads(_native.Transform.compare_recipes(old, new)))
