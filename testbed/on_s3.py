"""A pytest plugin that puts every test's table on MinIO: `pytest -p testbed.on_s3 FILE...`.

Tests that look into the table's folder themselves cannot pass with it.
"""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from testbed.minio import running_minio
from testbed.project import Project


@pytest.fixture(scope="session", autouse=True)
def tables_on_s3() -> Iterator[None]:
    write = Project.write

    with running_minio() as minio, pytest.MonkeyPatch.context() as patch:
        prefix = minio.new_store()

        def write_with_store(
            project: Project, name: str, content: str | bytes | Mapping[str, Any]
        ) -> Path:
            path = write(project, name, content)
            if path == project.config and "store" not in (text := path.read_text()):
                store = f"{prefix}/{hashlib.sha256(bytes(project.folder)).hexdigest()}"
                path.write_text(text.replace("[table]\n", f'[table]\nstore = "{store}"\n', 1))
            return path

        patch.setattr(Project, "write", write_with_store)
        for name, value in minio.env.items():
            patch.setenv(name, value)
        yield
