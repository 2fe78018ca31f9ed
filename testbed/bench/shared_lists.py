"""The request-shaped job with and without `shared = true`: its CPU, and the bytes that it moves."""

from dataclasses import replace

from testbed.bench.launch import on_cores
from testbed.bench.reading import Reading
from testbed.bench.report import markdown_table
from testbed.bench.workloads import REQUESTS, Workload

SHARED = replace(REQUESTS, shared=("user", "history"))


def _bytes_a_row(address: str, workload: Workload) -> tuple[float, float]:
    """What a remote trainer fetches, and what its batches' arrays hold."""
    import headrace

    rows = in_batches = 0
    with headrace.Loader(address, workload.job()) as loader:
        for batch in loader:
            arrays = [batch.dense, batch.labels, batch.label_mask, batch.positions]
            arrays += [batch.values, batch.lengths]
            if batch.shared:
                arrays += [batch.shared.values, batch.shared.lengths, batch.shared.inverse]
            rows += len(batch)
            in_batches += sum(array.nbytes for array in arrays)
        return loader.stats()["bytes_fetched"] / rows, in_batches / rows


def measure(reading: Reading) -> str:
    with REQUESTS.project() as project:
        with on_cores(1):
            options = ["--source", project.config, "--shared"]
            rates = [
                REQUESTS.rows / reading.contend("headrace", job, *options, *job.shared).cpu
                for job in (REQUESTS, SHARED)
            ]
        master = project.start_readers(workers=1)
        fetched, held = zip(
            *(_bytes_a_row(master.url, job) for job in (REQUESTS, SHARED)), strict=True
        )

    def row(title: str, unshared: float, shared: float) -> list[str]:
        ratio = f"{shared / unshared:.1f}×" if shared >= unshared else f"1/{unshared / shared:.1f}"
        return [title, f"{unshared:,.0f}", f"{shared:,.0f}", ratio]

    return markdown_table(
        ["Request-shaped", "Not shared", "Shared", "Shared over not"],
        [
            row("Input rows per CPU-second, in process", *rates),
            row("Bytes a row from worker to trainer", *fetched),
            row("Bytes a row in the batches", *held),
        ],
    )
