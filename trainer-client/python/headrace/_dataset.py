"""The table's own files as a pyarrow dataset."""

import os
import warnings
from datetime import datetime, timedelta, timezone
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING, Any

from headrace import _native
from headrace.errors import HeadraceError, InvalidError

# pyarrow's dataset module takes a while to import, and trainers have no use for it.
if TYPE_CHECKING:
    import pyarrow.dataset as ds
    import pyarrow.fs


def dataset(
    config: str | os.PathLike[str] = "headrace.toml",
    *,
    commit: int | None = None,
    as_of: datetime | None = None,
) -> "ds.Dataset":
    """The table as a pyarrow dataset that decrypts as it reads, for DuckDB, Polars and pandas.

    It holds the rows committed so far, or up to the commit numbered `commit`, or up to the time
    `as_of`, in the table's order and with its present columns. Later commits do not change it.
    """
    import pyarrow.dataset as ds

    if commit is not None and as_of is not None:
        raise InvalidError("give `commit` or `as_of`, not both")
    if commit is not None and not (isinstance(commit, int) and 0 <= commit < 2**63):
        raise InvalidError(f"commit must be a number from `headrace log`, not {commit!r}")
    until = None if as_of is None else _microseconds(as_of)
    listing = _native.list_table(os.fspath(config), commit, until)
    if listing["warning"]:
        warnings.warn(listing["warning"], stacklevel=2)
    filesystem, root = _filesystem(listing["store"])
    schema, fragments = listing["schema"], []
    for file in listing["files"]:
        fragment = _fragment(file, filesystem, root)
        fragments.append(_part(fragment, schema, *file["part"]) if file["part"] else fragment)
    return ds.FileSystemDataset(fragments, schema, ds.ParquetFileFormat(), filesystem)


def _microseconds(time: datetime) -> int:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidError(f"as_of must be a datetime with a time zone, not {time!r}")
    return (time - datetime(1970, 1, 1, tzinfo=timezone.utc)) // timedelta(microseconds=1)


def _filesystem(store: str) -> tuple["pyarrow.fs.FileSystem", str]:
    from pyarrow import fs

    if not store.startswith("s3://"):
        return fs.LocalFileSystem(), store
    setting = os.environ.get
    # In the order of precedence that Headrace's own S3 client gives them.
    endpoint = setting("AWS_ENDPOINT_URL_S3") or setting("AWS_ENDPOINT_URL")
    s3 = fs.S3FileSystem(
        region=setting("AWS_REGION") or setting("AWS_DEFAULT_REGION") or "us-east-1",
        endpoint_override=endpoint or setting("AWS_ENDPOINT"),
    )
    return s3, store.removeprefix("s3://").rstrip("/")


def _fragment(
    file: dict[str, Any], filesystem: "pyarrow.fs.FileSystem", root: str
) -> "ds.Fragment":
    import pyarrow.dataset as ds
    import pyarrow.parquet.encryption as pe

    if not hasattr(pe, "create_decryption_properties"):
        raise HeadraceError("this pyarrow is too old for `dataset`; run `pip install -U pyarrow`")
    # Not a KmsClient: pyarrow's threads would call it, and can deadlock with DuckDB's for the GIL.
    key = pe.create_decryption_properties(file["key"], aad_prefix=file["aad_prefix"].encode())
    options = ds.ParquetFragmentScanOptions(decryption_properties=key)
    # pyarrow matches columns by name, and would take a retired one for its successor.
    nulls = (ds.field(name).is_null() for name in file["absent"])
    return ds.ParquetFileFormat(default_fragment_scan_options=options).make_fragment(
        f"{root}/{file['path']}",
        filesystem,
        partition_expression=reduce(and_, nulls, ds.scalar(True)),
        row_groups=file["row_groups"],
        file_size=file["bytes"],
    )


def _part(
    row_group: "ds.Fragment", schema: "pyarrow.Schema", first: int, rows: int
) -> "ds.Fragment":
    """Some rows of a row group. A fragment cannot end inside one, so they are copied to memory."""
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    whole = ds.FileSystemDataset([row_group], schema, ds.ParquetFileFormat())
    copy = pa.BufferOutputStream()
    # Statistics leave NaN out, so a filter that trusted them would miss such rows.
    pq.write_table(whole.to_table().slice(first, rows), copy, write_statistics=False)
    return ds.ParquetFileFormat().make_fragment(copy.getvalue())
