"""A real MinIO on loopback, with one bucket."""

import os
import tempfile
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow.fs import S3FileSystem

from testbed import conda
from testbed.process import Process, free_port

PACKAGE = "minio-server=2025.01.20.14.49.07"
BUCKET = "headrace"
ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"
REGION = "us-east-1"

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Minio(Process):
    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        (folder / "data" / BUCKET).mkdir(parents=True)
        command: list[str | Path] = [conda.program("minio", PACKAGE), "server", folder / "data"]
        command += ["--address", f"127.0.0.1:{self.port}", "--certs-dir", folder / "certs"]
        settings = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            # Otherwise it sets aside a large buffer pool at start.
            "MINIO_CI_CD": "on",
        }
        super().__init__("minio", command, folder / "minio.log", env=settings)

    def ready(self) -> bool:
        try:
            _direct.open(f"{self.url}/minio/health/cluster", timeout=2).close()
        except OSError:
            return False
        return True

    @property
    def env(self) -> dict[str, str]:
        """The variables that lead an S3 client here, and nowhere else."""
        return self.env_through(self.url)

    def env_through(self, url: str) -> dict[str, str]:
        return {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_SESSION_TOKEN": "",
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": url,
            "AWS_ENDPOINT_URL_S3": url,
            "AWS_ENDPOINT": url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def new_store(self) -> str:
        """A `store` that nobody else uses."""
        return f"s3://{BUCKET}/tables/{uuid.uuid4().hex}"

    def files(self) -> S3FileSystem:
        """For looking at objects, whose paths here begin with the bucket."""
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        return S3FileSystem(
            access_key=ACCESS_KEY, secret_key=SECRET_KEY, region=REGION, endpoint_override=self.url
        )


@contextmanager
def running_minio() -> Iterator[Minio]:
    with tempfile.TemporaryDirectory(prefix="headrace-minio-") as folder:
        minio = Minio(Path(folder))
        try:
            minio.start()
            yield minio
        finally:
            minio.kill()
