"""Timing: visits each block of a batch in turn, again and again, until its interval is tight."""

import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from blockmeter_schemas.options import RunOptions
from blockmeter_schemas.rows import ClockKind, Failure, Ratio, Result, Row
from blockmeter_workers.annotation.search import annotate, batch_end
from blockmeter_workers.annotation.trial import locate_fault
from blockmeter_workers.cpu import cpu_identity, issue_width
from blockmeter_workers.sandbox.process import Sandbox
from blockmeter_workers.timing.breakdown import prefix_costs, prefix_rows
from blockmeter_workers.timing.counters import Counters, hardware_counters
from blockmeter_workers.timing.plan import Plan, plan_for
from blockmeter_workers.timing.statistics import Estimates, estimate, median, prefer_quiet
from blockmeter_workers.timing.visits import SAMPLES_PER_VISIT, SAMPLES_WITH_WARM_UP, Floats, visit
from blockmeter_workers.x86.assembler import assemble
from blockmeter_workers.x86.block import decode_hex

_SAMPLE_CYCLES = 16_000
_FIRST_VISITS, _MOST_VISITS = 3, 8
_QUIET_SHARE = 0.8  # of the core's width that the wide probe gets when no sibling is busy
_FUSED = 1.5  # instructions that a core may fuse into each of its slots
_NEAR_THE_PROBE = 0.6
# Chains whose latency is the same on every core since Sandy Bridge and Zen, in multiples of `add`'s and of `imul`'s.
_KNOWN_ANSWERS = (("add rax, rbx", 1, 0), ("imul rax, rax", 0, 1), ("imul rax, rax; add rax, rbx", 1, 1))
_SELF_TEST_TOLERANCE = 0.1


class _Sampled(NamedTuple):
    cycles: Estimates
    ratios: Estimates | None
    shared: NDArray[np.bool_]
    width: Floats
    failures: dict[int, Failure]


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


class Meter:
    """Times annotated blocks on the core that the calling thread is pinned to."""

    def __init__(self, sandbox: Sandbox, counters: Counters | None = None) -> None:
        core = min(os.sched_getaffinity(0))
        self.cpu = cpu_identity(core)
        self.ghz = 0.0  # as last seen; zero under hardware counters, which do not tell the time
        self.noise = 0.0  # the median half-width of the last batch's intervals
        self.quiet_share = 0.0  # of the last batch's samples
        self.probe_width = 0.0
        self.width = issue_width(core)
        self._sandbox = sandbox
        self._chain_latency = 3
        self._sample_ticks = _SAMPLE_CYCLES
        self._ticks_per_nanosecond = 0.0
        self._use(hardware_counters(core) if counters is None else counters)
        if counters is None and self._counters.events and self.self_test():
            self._use(Counters())  # a hypervisor's counters may be there and still be wrong

    @property
    def clock(self) -> ClockKind:
        return "pmu" if self._counters.counts_cycles else "tsc"

    def _use(self, counters: Counters) -> None:
        """Learn the latency of the calibrating chain, which is not 3 on every core, from a chain of additions."""
        self._counters = counters
        self._sandbox.count_with(counters.events)
        additions = self._known(["add rax, rbx"] * 5)
        if additions := [cycles for cycles in additions if cycles]:
            self._chain_latency = max(1, round(self._chain_latency / float(np.median(additions))))

    def _known(self, sources: Sequence[str]) -> list[float | None]:
        rows = [Row(line, assemble(source).hex()) for line, source in enumerate(sources)]
        return [result.cycles for result in self.measure(annotate(self._sandbox, rows, RunOptions()), RunOptions())]

    def self_test(self) -> str | None:
        """Why this core cannot be trusted, or None if chains of known latency read as they should."""
        complaint = None
        for _ in range(5):  # a burst of noise is no reason to stand idle
            complaint = None
            readings = self._known([source for source, _, _ in _KNOWN_ANSWERS])
            for (source, additions, multiplications), cycles in zip(_KNOWN_ANSWERS, readings, strict=True):
                expected = additions + multiplications * self._chain_latency
                if cycles is None or abs(cycles / expected - 1) > _SELF_TEST_TOLERANCE:
                    reading = "gave no stable reading" if cycles is None else f"read {cycles:.2f} cycles"
                    complaint = f"`{source}` {reading}, where it takes {expected}."
            if complaint is None:
                break
            time.sleep(0.05)
        return complaint

    def measure(
        self, annotated: Sequence[Result], options: RunOptions, proceed: Callable[[], bool] = lambda: True
    ) -> list[Result]:
        """One result for each one given, or for those so far once `proceed` says no. Failed rows pass through."""
        results: list[Result] = []
        while len(results) < len(annotated) and (not results or proceed()):
            end = batch_end(annotated, len(results), *([8] if options.breakdown else []))
            results += self._measure_batch(annotated[len(results) : end], options)
        return results

    def _measure_batch(self, batch: Sequence[Result], options: RunOptions) -> list[Result]:
        results = [replace(result) for result in batch]
        places = [place for place, result in enumerate(results) if result.status != "failed"]
        whole_pairs = [place for place in places if place ^ 1 in places] if options.paired else []
        self._time([results[place] for place in whole_pairs], options)
        self._time([results[place] for place in places if place not in whole_pairs], replace(options, paired=False))
        if options.breakdown:
            plain = replace(options, breakdown=False, paired=False)
            for result in results:
                if result.status != "failed":
                    block = decode_hex(result.ran_hex or result.hex)
                    prefixes = self.measure(annotate(self._sandbox, prefix_rows(block, result), plain), plain)
                    result.breakdown = prefix_costs(block, result, prefixes)
        return results

    def _time(self, results: Sequence[Result], options: RunOptions) -> None:
        if not results:
            return
        plans = [plan_for(result, options, SAMPLES_WITH_WARM_UP, self._sample_ticks) for result in results]
        sizes = np.array([len(plan.block.instructions) for plan in plans])
        floors = sizes / (_FUSED * max(self.width, self.probe_width))
        sampled = self._sample(plans, floors, options)
        values, half_widths = sampled.cycles
        limited = sampled.shared & (sizes > _NEAR_THE_PROBE * sampled.width * values)
        columns = values.tolist(), half_widths.tolist(), floors.tolist(), sampled.shared.tolist(), limited.tolist()
        for place, (result, value, half_width, floor, shared, near) in enumerate(zip(results, *columns, strict=True)):
            result.mode, result.clock, result.cpu = options.mode, self.clock, self.cpu
            if place in sampled.failures:
                result.status, result.error = "failed", sampled.failures[place]
            elif value >= floor and half_width < 1:
                result.cycles = _rounded(value)
                result.cycles_low, result.cycles_high = (
                    _rounded(value * (1 - half_width)),
                    _rounded(value * (1 + half_width)),
                )
                result.shared_core, result.width_limited = shared, near
            else:
                why = (
                    f"read {value:.3g} cycles, faster than the core can issue it"
                    if value < floor
                    else "gave no steady reading"
                )
                result.status, result.error = (
                    "failed",
                    Failure("unstable", f"The block {why}, also when measured again."),
                )
        if sampled.ratios:
            for before, after, ratio, half_width in zip(results[::2], results[1::2], *sampled.ratios, strict=True):
                if before.cycles and after.cycles and np.isfinite(half_width):
                    low, high = ratio / (1 + half_width), ratio * (1 + half_width)
                    after.ratio = Ratio(_rounded(ratio), _rounded(low), _rounded(high), same_state(before, after))
        self.noise = float(min(1, np.median(half_widths)))

    def _sample(self, plans: Sequence[Plan], floors: Floats, options: RunOptions) -> _Sampled:
        most = _MOST_VISITS
        shape = len(plans), 2 * most, SAMPLES_PER_VISIT
        cycles, widths = np.full(shape, np.nan), np.full(shape, np.nan)
        failures: dict[int, Failure] = {}
        pending = np.arange(len(plans))
        for number in range(shape[1]):
            seen = visit(self._sandbox, [plans[place] for place in pending], self._counters, self._chain_latency)
            cycles[pending, number], widths[pending, number] = seen.cycles, seen.width
            for row in np.flatnonzero(seen.reports[:, 0]):
                plan = plans[pending[row]]
                failures[pending[row]] = locate_fault(plan.block, seen.reports[row], plan.program.body_address).failure
            if number + 1 < _FIRST_VISITS:
                continue
            quiet = widths[:, : number + 1] > _QUIET_SHARE * self.width
            kept, shared = prefer_quiet(cycles[:, : number + 1], quiet)
            estimates = estimate(kept)
            impossible = ~((estimates.value >= floors) & (estimates.half_width < 1))
            wanted = impossible | ((estimates.half_width > options.precision) & (number + 1 < most))
            wanted[list(failures)] = False
            pending = np.flatnonzero(wanted)
            if not len(pending):
                break
        return _Sampled(estimates, None, shared, median(widths.reshape(len(plans), -1)), failures)
