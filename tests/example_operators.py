"""Operators, good and bad, over the columns of `numbered_table`. Tests and workers import them."""

import ctypes
import os
import random
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import headrace

integers = headrace.operator(returns="int64")


@headrace.operator(returns="int64", version=os.environ.get("SCALE", "3"))
def scaled(ids, labels):
    print("what an operator prints disturbs nothing")
    return pc.add(pc.multiply(ids, int(os.environ.get("SCALE", "3"))), labels)


@headrace.operator(returns="list<string>")
def spelled(items):
    return items.cast(pa.large_list(pa.large_string()))


@headrace.operator(returns="string")
def named(ids):
    return pa.array([f"né {id}" if id % 7 else None for id in ids.to_pylist()])


@headrace.operator(returns="string")
def shouted(names):
    return pc.utf8_upper(names)


@headrace.operator(returns=pa.float64())
def root(x):
    return np.sqrt(x.to_numpy().astype(np.float64) - 5)


@integers
def raises(ids):
    raise ValueError("no luck" + "…" * 20_000)


@integers
def exits(ids):
    raise SystemExit(3)


@integers
def too_short(ids):
    return ids[1:]


@integers
def mistyped(ids):
    return ids.cast(pa.float64())


@integers
def forgets_to_return(ids):
    pass


@integers
def crashes(ids):
    ctypes.string_at(0)


@integers
def hangs(ids):
    time.sleep(1000)


@integers
def draws(ids):
    return pa.array([random.getrandbits(32) for _ in ids])


@integers
def ranks(ids):
    return pc.rank(ids).cast(pa.int64())


@integers
def sums_so_far(ids):
    return pc.cumulative_sum(ids)


@integers
def uses_hash(ids):
    return pa.array([hash(str(id)) for id in ids.to_pylist()])


seen = {}


@integers
def remembers(ids):
    return pa.array([seen.setdefault(id, len(seen)) for id in ids.to_pylist()])
