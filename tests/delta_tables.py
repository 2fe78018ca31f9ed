"""Delta tables as the `deltalake` package and Spark write them."""

import shutil

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from testbed.checkout import ROOT

CONFIG = {"table": {"name": "t"}, "columns": {"id": "int64", "user": "int64"}}
SPARK_CONFIG = {**CONFIG, "columns": {"id": "int64", "user_id": "int64"}}


def events(ids, user=None):
    ids = pa.array(ids, pa.int64())
    users = [id % 3 if user is None else user for id in ids.to_pylist()]
    return pa.table({"id": ids, "user": pa.array(users, pa.int64())})


class Delta:
    """A table in a folder, or on S3 with `storage_options`."""

    def __init__(self, location, storage_options=None):
        self.location = location
        self._options = storage_options

    def open(self):
        return DeltaTable(self.location, storage_options=self._options)

    def write(self, rows, mode="append", **options):
        write_deltalake(self.location, rows, mode=mode, storage_options=self._options, **options)

    def upsert(self, rows):
        merge = self.open().merge(rows, "s.id = t.id", source_alias="s", target_alias="t")
        merge.when_matched_update_all().when_not_matched_insert_all().execute()

    def compact(self):
        assert self.open().optimize.compact()["numFilesRemoved"] > 1

    def vacuum(self):
        assert self.open().vacuum(0, dry_run=False, enforce_retention_duration=False)

    def clean_log(self):
        """Leaves a checkpoint, and the commits from it on."""
        self.open().alter.set_table_properties({"delta.logRetentionDuration": "interval 0 days"})
        self.open().create_checkpoint()
        self.open().cleanup_metadata()
        assert not (self.location / "_delta_log" / f"{0:020}.json").exists()

    def rows(self):
        table = self.open().to_pyarrow_table(columns=["id", "user"], engine="datafusion")
        return sorted(zip(*table.to_pydict().values(), strict=True))


def spark_table(name, folder, version=99):
    """Puts a table of `spark_delta/spark.sql` in `folder`, as it was at `version`."""
    later = [f"{number:020}.json" for number in range(version + 1, 100)]
    source = ROOT / "tests/spark_delta" / name
    shutil.copytree(source, folder / name, dirs_exist_ok=True, ignore=lambda *_: later)
    return folder / name
