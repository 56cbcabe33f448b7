"""Times the blocks of a before and an after in turn, and judges each pair."""

from typing import TYPE_CHECKING

from blockmeter import upload
from blockmeter_schemas.errors import BlockmeterError, InputError
from blockmeter_schemas.pairing import Pairs, pair_rows
from blockmeter_schemas.rows import Mode
from blockmeter_schemas.verdicts import DEFAULT_MARGIN, Verdict, precision_for, verdicts

if TYPE_CHECKING:
    from blockmeter.client import Client


def read_pairs(before: upload.Blocks, after: upload.Blocks, per: str | None, hex_column: str | int | None) -> Pairs:
    column = None if hex_column is None else str(hex_column)
    return pair_rows(upload.rows_of(before, column), upload.rows_of(after, column), per)


def versus(
    client: "Client",
    before: upload.Blocks,
    after: upload.Blocks,
    *,
    per: str | None = None,
    margin: float = DEFAULT_MARGIN,
    mode: Mode | None = None,
    align: int = 0,
    precision: float | None = None,
    cpu: str | None = None,
    hex_column: str | int | None = None,
) -> list[Verdict]:
    """Each side is anything that `Client.submit` takes. Rows pair by `name`."""
    if not 0 < margin < 1:
        raise InputError("The margin must be a share above 0 and below 1, such as 0.03.")
    pairs = read_pairs(before, after, per, hex_column)
    precision = precision or precision_for(margin)
    job = client.submit(
        pairs.rows, name="versus", mode=mode or pairs.mode, align=align, precision=precision, cpu=cpu, paired=True
    )
    job = client.wait(job)
    if job.state != "done":
        raise BlockmeterError(job.message or f"Job {job.id} was {job.state} before its end.")
    return list(verdicts(client.results(job), margin))
