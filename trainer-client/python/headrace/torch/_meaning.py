"""Whether the rows of a saved embedding table still stand for the same ids under the job of today.

A model does not say which of the job's tables each of its own serves. That is taken from the first
of these that tells: the user's word, TorchRec's feature names, the module's name, its place in a
list of one table for each of the job's, and its number of rows. Where several remain possible, the
rows are kept only if all of them keep their meaning.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace import _recipe
from headrace._checkpoints.contents import MODEL, Spec
from headrace.batch import Features
from headrace.errors import InvalidError
from headrace.torch._embeddings import module_name
from headrace.transform import Transform

_IN_A_LIST = re.compile(r"(.*\.|)([0-9]+)\.weight")
_DIGEST_WIDTH = 8


class Origin(NamedTuple):
    key: str | None
    """The saved table that served the same features, if one did."""
    why_not: str | None = None
    """Why its rows are of no use."""


class Meaning:
    """`changes` has each table that both jobs have: None, or how its ids have changed."""

    def __init__(self, old: Features, new: Features, changes: Mapping[str, str | None]) -> None:
        self._old, self._new, self._changes = old, new, changes

    @classmethod
    def from_recipes(cls, old: bytes, new: bytes, features: Features) -> "Meaning":
        return cls(Transform.from_recipe(old), features, _recipe.compare(old, new).tables)

    @classmethod
    def from_cursors(
        cls, old: Mapping[str, Any], new: Mapping[str, Any], features: Features
    ) -> "Meaning":
        """For a checkpoint without its job. A cursor has a digest for each feature, sparse last."""
        known, digests = set(_digests(old)), _digests(new)
        changes: dict[str, str | None] = dict.fromkeys(features.tables)
        for table, digest in zip(features.tables[::-1], digests[::-1], strict=False):
            if digest not in known:
                changes[table] = "it is new or changed, and the checkpoint has no job to say how"
        return cls(features, features, changes)

    def origins(
        self,
        tables: Mapping[str, list[str]],
        told: Mapping[str, str | None],
        saved: Mapping[str, Spec],
        live: Mapping[str, Spec],
    ) -> dict[str, Origin]:
        """For each of the model's `tables`, and each weight that the user has `told` of."""
        for key, table in told.items():
            if MODEL + key not in live:
                raise InvalidError(f"tables names {key!r}, which is not in the model's state_dict")
            if table is not None and table not in self._new.tables:
                raise InvalidError(f"tables names {table!r}, but the job has {self._new.tables}")
        origins = {key: self._of(key, [table] if table else []) for key, table in told.items()}
        for key, features in tables.items():
            if key in origins or MODEL + key not in live:
                continue
            if named := self._named(key, features):
                origins[key] = self._of(key, named)
            else:
                origins[key] = self._by_place(key, saved, live) or self._by_size(key, saved)
        return origins

    def _of(self, key: str, tables: list[str]) -> Origin:
        for table in tables:
            if reason := self._changes.get(table):
                return Origin(key, f"the ids of `{table}` have another meaning: {reason}")
        if tables and not any(table in self._changes for table in tables):
            return Origin(key, f"the checkpoint's job had no table `{tables[0]}`")
        return Origin(key)

    def _named(self, key: str, features: list[str]) -> list[str]:
        pairs = list(zip(self._new.keys, self._new.tables, strict=True))
        if tables := [table for feature, table in pairs if feature in features]:
            return tables
        module = ["", *key.split(".")][-2]
        return [
            table
            for feature, table in pairs
            if module in (feature, table, module_name(table), feature.replace(".", "_"))
        ]

    def _by_place(
        self, key: str, saved: Mapping[str, Spec], live: Mapping[str, Spec]
    ) -> Origin | None:
        """A feature added to the middle of a job moves the later tables along such a list."""
        if (match := _IN_A_LIST.fullmatch(key)) is None:
            return None
        for by_feature in (True, False):
            old = _listed(self._old, by_feature, match[1], saved)
            new = _listed(self._new, by_feature, match[1], live)
            if old is not None and new is not None and int(match[2]) < len(new):
                name, table = new[int(match[2])]
                if (name, table) not in old:
                    return Origin(None)
                return self._of(f"{match[1]}{old.index((name, table))}.weight", [table])
        return None

    def _by_size(self, key: str, saved: Mapping[str, Spec]) -> Origin:
        if MODEL + key not in saved:
            return Origin(None)
        rows = saved[MODEL + key].shape[0]
        sizes = dict(zip(self._old.tables, self._old.buckets, strict=True))
        possible = [table for table, size in sizes.items() if size in (rows, rows - 1)]
        possible = possible or [table for table, size in sizes.items() if (size or 0) <= rows]
        origin = self._of(key, [table for table in possible if table in self._changes])
        if origin.why_not and len(possible) > 1:
            remedy = f'if it serves another, say so with restore(tables={{"{key}": NAME}})'
            return Origin(key, f"{origin.why_not} ({remedy})")
        return origin


def _listed(
    features: Features, by_feature: bool, prefix: str, specs: Mapping[str, Spec]
) -> list[tuple[str, str]] | None:
    """The name and table that each module of a list serves, if the list fits the job."""
    names = features.keys if by_feature else features.tables
    sizes = dict(zip(zip(names, features.tables, strict=True), features.buckets, strict=True))
    if f"{MODEL}{prefix}{len(sizes)}.weight" in specs:
        return None
    for index, size in enumerate(sizes.values()):
        spec = specs.get(f"{MODEL}{prefix}{index}.weight")
        if spec is None or len(spec.shape) != 2 or spec.shape[0] < (size or 0):
            return None
    return list(sizes)


def _digests(cursor: Mapping[str, Any]) -> list[str]:
    text = cursor["features"]
    return [text[at : at + _DIGEST_WIDTH] for at in range(0, len(text), _DIGEST_WIDTH)]
