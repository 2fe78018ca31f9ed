"""A small table, jobs that give every kind of array, and a comparison of batches bit by bit."""

import numpy as np
import torch
from request_rows import CONFIG, SHARED, job, load, requests

from headrace.torch import Dataset
from testbed.project import Project

DENSE = [{"columns": ["item", "user"], "ops": [{"op": "log1p"}]}]
JOBS = {
    "plain": job([], dense=DENSE),
    "shared": job(SHARED, weighted=True, dense=DENSE, id_type="int32"),
    "all shared": job([*SHARED, "item"]),
    "weighted": job([], True, passthrough=["item"], filter="item % 5 > 0"),
    "sampled": job([], downsample={"rate": 0.5}),
    "dense alone": {"batch_size": 50, "dense": DENSE},
}


class CopyingDataset(Dataset):
    """Runs the code that copies to a GPU, on the CPU too."""

    _COPIES_AHEAD_TO = ("cuda", "cpu")


def requests_table(folder):
    """The config of 330 rows in two blocks."""
    with Project(folder, CONFIG) as project:
        project.run("init")
        load(project, requests(range(40), 5))
        load(project, requests(range(100, 230), 1))
    return project.config


def assert_same_arrays(ours, theirs, names):
    for name in names:
        one, other = getattr(ours, name), getattr(theirs, name)
        assert (one is None) == (other is None), name
        if one is not None:
            one, other = (np.asarray(a.cpu() if torch.is_tensor(a) else a) for a in (one, other))
            assert (one.dtype, one.shape) == (other.dtype, other.shape), name
            assert one.tobytes() == other.tobytes(), name


def assert_same_batch(ours, theirs):
    lists = ["values", "lengths", "weights"]
    by_row = ["dense", "labels", "label_mask", "sample_weights", "positions"]
    assert_same_arrays(ours, theirs, lists + by_row)
    assert (ours.keys, ours.cursor) == (theirs.keys, theirs.cursor)
    assert ours.passthrough.equals(theirs.passthrough)
    assert (ours.shared is None) == (theirs.shared is None)
    if one := ours.shared:
        assert (one.keys, one.all_keys) == (theirs.shared.keys, theirs.shared.all_keys)
        assert_same_arrays(one, theirs.shared, [*lists, "inverse"])


def assert_same_tensors(ours, theirs):
    """For TorchRec's batches."""
    by_row = ["dense_features", "labels", "label_mask", "sample_weights", "positions"]
    assert_same_arrays(ours, theirs, by_row)
    assert ours.cursor == theirs.cursor
    one, other = ours.sparse_features, theirs.sparse_features
    for known in ("keys", "stride", "stride_per_key_per_rank", "length_per_key_or_none"):
        assert getattr(one, known)() == getattr(other, known)(), known

    def tensors(ids):
        inverse = ids.inverse_indices_or_none()
        return [ids.values(), ids.lengths(), ids.weights_or_none(), inverse and inverse[1]]

    torch.testing.assert_close(tensors(one), tensors(other), rtol=0, atol=0, check_device=False)
    if (offsets := one.offsets_or_none()) is not None:
        assert offsets.tolist() == other.offsets().tolist()
