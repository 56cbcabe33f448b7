"""The route that compares two jobs."""

from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Query

from blockmeter_schemas.comparison import DEFAULT_WORST, MAX_WORST, Comparison
from blockmeter_schemas.errors import LimitError
from blockmeter_service.api.context import Service, ServiceDep
from blockmeter_service.errors import ConflictError
from blockmeter_service.store.reading import JobReader

MAX_ROWS = 1_000_000  # of each job, since a comparison is held in the service's memory

router = APIRouter(prefix="/v1", tags=["comparisons"])
_one_at_a_time = CapacityLimiter(1)

Column = Annotated[str | None, Query(max_length=255, description="An input column to take instead of the cycles")]
Per = Annotated[int | None, Query(ge=1, le=10**9, description="The executions that a value of that column stands for")]


@router.get("/jobs/{job_id}/compare/{other}")
async def compare_jobs(
    service: ServiceDep,
    job_id: str,
    other: str,
    key: Annotated[str | None, Query(max_length=255, description="Pair rows by this column, not by bytes")] = None,
    column_a: Column = None,
    column_b: Column = None,
    per_a: Per = None,
    per_b: Per = None,
    worst: Annotated[int, Query(ge=0, le=MAX_WORST)] = DEFAULT_WORST,
    plot: bool = False,
    partial: Annotated[bool, Query(description="Allow jobs that have rows without results")] = False,
) -> Comparison:
    """Scores the other job (B) against this one (A), as `compare --json` does."""
    readers = [await to_thread.run_sync(_comparable, service, name, partial) for name in (job_id, other)]

    def work() -> Comparison:
        from blockmeter_service.comparison.reading import Choice, read_results  # slow to import
        from blockmeter_service.comparison.report import compare

        samples = []
        choices = Choice("a", column_a, per_a, key), Choice("b", column_b, per_b, key)
        for reader, choice in zip(readers, choices, strict=True):
            samples.append(read_results(reader.job.id, reader.all_lines(), choice))
            samples[-1].add_unfinished(reader.job.total - reader.job.finished)
        return compare(*samples, worst=worst, plot=plot)

    return await to_thread.run_sync(work, limiter=_one_at_a_time)


def _comparable(service: Service, job_id: str, partial: bool) -> JobReader:
    reader = service.reader(job_id)
    job = reader.job
    if job.finished < job.total and not partial:
        raise ConflictError(
            f"Job {job_id} is {job.state}, with results for {job.finished:,} of {job.total:,} rows; "
            "to compare only those, use partial=true."
        )
    if job.finished > MAX_ROWS:
        raise LimitError(f"The service compares jobs of up to {MAX_ROWS:,} rows; `blockmeter compare` takes more.")
    return reader
