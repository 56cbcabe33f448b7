"""Annotation: from rows to results that are ready to be timed. The same block always gets the same annotation."""

from collections.abc import Callable, Sequence

from blockmeter_schemas.options import RunOptions
from blockmeter_schemas.rows import Annotation, Result, Row
from blockmeter_workers.annotation.adaptation import with_level_x87_stack, without_closing_branch
from blockmeter_workers.annotation.finder import adapt, find_state, first_state
from blockmeter_workers.annotation.given import verify
from blockmeter_workers.annotation.goal import Goal, goal_for
from blockmeter_workers.annotation.portable import require_portable, with_code_address
from blockmeter_workers.annotation.record import annotation_of
from blockmeter_workers.annotation.trial import Search, run_searches
from blockmeter_workers.sandbox.process import Sandbox
from blockmeter_workers.x86.block import Block, BlockError, decode_hex
from blockmeter_workers.x86.facts import DATA_DEPENDENT
from blockmeter_workers.x86.loops import free_register

BATCH_ROWS, _BATCH_DIGITS = 128, 64 << 10


def _find(block: Block, options: RunOptions, changes: list[str]) -> Search[tuple[Block, Annotation]]:
    def goal_of(block: Block) -> Goal:
        return goal_for(block, options)

    if options.target:
        require_portable(block, options.target)
    goal = goal_of(block)
    if goal.body.copies < goal.least:
        block, change = with_level_x87_stack(block)
        goal = goal_of(block)
        changes.append(change)
    trial = yield from find_state(block, goal, first_state(block, goal))
    if trial.fault and trial.copies < goal.least:
        adapted = None if options.target else (yield from adapt(block, trial, goal_of))
        if adapted is None:
            raise trial.fault.error(block, trial.copies)
        block, trial, more = adapted
        changes += more
    annotation = annotation_of(trial.state, trial.pages, trial.copies, free_register(block))
    return block, with_code_address(annotation) if options.target else annotation


def _annotate_row(row: Row, options: RunOptions) -> Search[Result]:
    result = Result(row.line, row.hex, "failed", error=row.error, columns=row.columns)
    if row.error:
        return result
    changes = []
    try:
        block = decode_hex(row.hex)
        if shortened := without_closing_branch(block):
            block = shortened.block
            changes.append(shortened.change)
        if row.annotation:
            result.annotation = yield from verify(block, row.annotation, goal_for(block, options))
        else:
            block, result.annotation = yield from _find(block, options, changes)
    except BlockError as error:
        result.error = error.failure
        return result
    result.status = "adapted" if changes else "ok"
    if changes:
        result.ran_hex, result.adaptation = block.code.hex(), "; ".join(changes)
    result.shared_pages = result.annotation.frames is not None
    result.data_dependent = bool(block.traits & DATA_DEPENDENT)
    return result


def batch_end(rows: Sequence[Row] | Sequence[Result], start: int, most: int = BATCH_ROWS) -> int:
    """Where a batch ends that is quick even with long blocks. It never parts a pair of rows."""
    digits = 0
    for end in range(start, min(len(rows), start + most), 2):
        if digits > _BATCH_DIGITS:
            return end
        digits += sum(len(row.hex) for row in rows[end : end + 2])
    return min(len(rows), start + most)


def annotate(
    sandbox: Sandbox, rows: Sequence[Row], options: RunOptions, proceed: Callable[[], bool] = lambda: True
) -> list[Result]:
    """One result for each row, or for the rows so far once `proceed` says no."""
    results: list[Result] = []
    while len(results) < len(rows) and (not results or proceed()):
        batch = rows[len(results) : batch_end(rows, len(results))]
        results += run_searches(sandbox, [_annotate_row(row, options) for row in batch])
    return results
