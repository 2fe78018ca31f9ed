"""One rank of a trainer that follows the table and writes down each step, a line of JSON each."""

import json
import sys
from typing import Any

import numpy as np

import headrace


def fingerprints(batch: headrace.Batch) -> list[tuple[int, int]]:
    """Each row's position, with a number that changes if any of its values does."""
    lengths = batch.lengths.astype(np.int64)
    ends = np.cumsum(lengths)
    places = np.arange(len(batch.values)) - np.repeat(ends - lengths, lengths)
    running = np.concatenate([[0], np.cumsum((batch.values + 1) * (places + 1))])
    sparse = (running[ends] - running[ends - lengths]).reshape(-1, len(batch))
    features = np.concatenate([sparse, batch.dense.view(np.int32).T])
    mixed = (2 * np.arange(len(features)) + 1) @ features
    return list(zip(batch.positions.tolist(), mixed.tolist(), strict=True))


def main(settings: dict[str, Any]) -> None:
    with headrace.Loader(**settings["loader"]) as loader, open(settings["steps"], "w") as steps:
        if settings["cursor"] is not None:
            loader.load_state_dict(settings["cursor"])
        for batch in loader:
            step = {"cursor": batch.cursor, "rows": fingerprints(batch)}
            print(json.dumps(step), file=steps, flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
