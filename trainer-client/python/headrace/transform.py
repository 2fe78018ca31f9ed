"""A job's features at serving time."""

import os
from pathlib import Path

import pyarrow as pa

from headrace import _native
from headrace._job import Job, native_job
from headrace.batch import Batch, Features


class Transform(Features):
    """Computes a job's dense and sparse features from Arrow rows, bit for bit as workers do.

    Every row is kept, in order: filters, sampling, labels and passthrough are for training.
    `schema` has the table's columns in the table's order. `artifact` is the file that
    `headrace fit --export` wrote, or its bytes, if the job is fitted.
    """

    def __init__(
        self, job: Job, schema: pa.Schema, artifact: str | os.PathLike[str] | bytes | None = None
    ) -> None:
        if isinstance(artifact, str | os.PathLike):
            artifact = Path(artifact).read_bytes()
        self._native = _native.Transform(native_job(job), pa.schema(schema), artifact)
        super().__init__(self._native.names())

    def __call__(self, rows: pa.RecordBatch | pa.Table) -> Batch:
        if not isinstance(rows, pa.RecordBatch):
            table = pa.table(rows)
            columns = [column.combine_chunks() for column in table.columns]
            rows = pa.RecordBatch.from_arrays(columns, schema=table.schema)
        return Batch(**self._native.apply(rows), keys=list(self.keys), cursor={})
