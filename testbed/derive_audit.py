"""Reads a table's derived columns as a trainer would, and compares them with the oracle's."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import headrace
from testbed.derive_oracle import Contents, column_names, expected_columns, sections

# DuckDB adds floats in another order. Everything but a float64 must be equal.
FLOAT_TOLERANCE = 1e-9


def read_contents(config_file: Path, timeout: float = 60) -> Contents:
    """Every column of the rows committed so far. Waits for those that are not yet filled."""
    config = tomllib.loads(config_file.read_text())
    derived = [name for _, section in sections(config) for name in column_names(section)]
    outcomes = config.get("join", {}).get("outcomes", {})
    columns = ["_position", "_accept_time", *config["columns"], *outcomes, *derived]
    job = {"name": "audit", "batch_size": 65_536, "passthrough": columns}
    with headrace.Loader(config_file, job, timeout=timeout) as loader:
        return Contents(config, pa.Table.from_batches([batch.passthrough for batch in loader]))


def read_sources(config_file: Path) -> dict[str, Contents]:
    """The tables that its lookups read."""
    config = tomllib.loads(config_file.read_text())
    names = {section["table"] for kind, section in sections(config) if kind == "lookup"}
    return {name: read_contents(config_file.parent / name) for name in names}


def disagreements(stored: pa.Table, expected: Mapping[str, pa.Array]) -> dict[str, list[int]]:
    """For each column that has wrong values, the indices of their rows."""
    wrong = {
        name: np.flatnonzero(_differs(stored[name].combine_chunks(), values)).tolist()
        for name, values in expected.items()
    }
    return {name: rows for name, rows in wrong.items() if rows}


def explain(stored: pa.Table, expected: Mapping[str, pa.Array]) -> list[str]:
    """A line for each column that has wrong values, with the first of them."""
    return [
        f"{name} is wrong in {len(rows)} of {len(stored)} rows; at position "
        f"{stored['_position'][rows[0]]} it is {stored[name][rows[0]].as_py()}, "
        f"not {expected[name][rows[0]].as_py()}"
        for name, rows in disagreements(stored, expected).items()
    ]


def audit(config_file: Path) -> list[str]:
    """What is wrong with the derived columns of a table that has never lost or changed a row."""
    table = read_contents(config_file)
    return explain(table.rows, expected_columns(table, read_sources(config_file)))


def _differs(stored: pa.Array, expected: pa.Array) -> NDArray[np.bool_]:
    if pa.types.is_list(stored.type):
        differs = _differs(pc.list_value_length(stored), pc.list_value_length(expected))
        if differs.any():
            stored, expected = stored.filter(~differs), expected.filter(~differs)
        items = _differs(stored.flatten(), expected.flatten())
        if items.any():
            rows = pc.list_parent_indices(stored).to_numpy()[items]
            differs[np.flatnonzero(~differs)[rows]] = True
        return differs
    expected = expected.cast(stored.type)
    if pa.types.is_floating(stored.type):
        tolerance = FLOAT_TOLERANCE if stored.type == pa.float64() else 0
        unequal = ~np.isclose(_numpy(stored), _numpy(expected), tolerance, tolerance, True)
    else:
        unequal = _numpy(pc.not_equal(stored, expected).fill_null(False))
    return np.array(unequal | (_numpy(stored.is_null()) != _numpy(expected.is_null())))


def _numpy(values: pa.Array) -> NDArray[np.generic]:
    return np.asarray(values.to_numpy(zero_copy_only=False))
