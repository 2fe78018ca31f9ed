"""Python operators that each call one pyarrow kernel, for a worker to import."""

import pyarrow as pa
import pyarrow.compute as pc

import headrace


@headrace.operator(returns="string")
def replace_substring_regex(title: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(title, "[0-9]+", "#")


@headrace.operator(returns="string")
def utf8_lower(title: pa.Array) -> pa.Array:
    return pc.utf8_lower(title)


@headrace.operator(returns="float64")
def atan2(lat: pa.Array, lon: pa.Array) -> pa.Array:
    return pc.atan2(lat, lon)


@headrace.operator(returns="float64")
def sin(lat: pa.Array) -> pa.Array:
    return pc.sin(lat)
