"""Solves an integer program that takes the most jobs, and then the most value, out of limited budgets.

The solver works in floating point, where one byte among gibibytes is lost. So its answers are checked in whole
numbers, and a budget that it overdraws is written again in digits small enough for it to count exactly.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import gcd, inf
from typing import Any

import numpy as np

DIGIT = 2**14


@dataclass(frozen=True)
class Variable:
    """A variable can be taken up to `maximum` times. What it `takes` of a budget may be negative."""

    takes: Mapping[Hashable, int]
    maximum: int
    jobs: int = 0
    value: float = 0


@dataclass(frozen=True)
class Solution:
    counts: list[int]
    """This says how often each variable is taken."""
    optimal: bool
    """No better solution exists."""


@dataclass(frozen=True)
class Inequality:
    """The sum of each column's value times its term is at most `bound`."""

    terms: dict[int, int]
    bound: int

    def holds(self, counts: Sequence[int]) -> bool:
        return sum(term * counts[column] for column, term in self.terms.items()) <= self.bound

    def reduced(self) -> "Inequality":
        divisor = gcd(*self.terms.values()) or 1
        return Inequality({column: term // divisor for column, term in self.terms.items()}, self.bound // divisor)

    @property
    def largest(self) -> int:
        return max(1, *map(abs, self.terms.values()))


def solve(variables: Sequence[Variable], budgets: Mapping[Hashable, int], start: list[int], seconds: float) -> Solution:
    """Return a solution no worse than `start`, if that keeps the budgets. No budget may be negative."""
    program = IntegerProgram(variables, budgets, seconds)
    if not program.allows(start):
        start = [0] * len(variables)
    jobs = [variable.jobs for variable in variables]
    most_jobs = program.maximize(jobs, start, share=0.7)
    if len({variable.value for variable in variables if variable.jobs}) <= 1:
        return most_jobs
    program.rows.append(
        Inequality({column: -count for column, count in enumerate(jobs)}, -int(np.dot(jobs, most_jobs.counts)))
    )
    largest = max(variable.value for variable in variables)
    most_value = program.maximize(
        [1000 * variable.value / largest for variable in variables], most_jobs.counts, share=1
    )
    return Solution(most_value.counts, most_jobs.optimal and most_value.optimal)


class IntegerProgram:
    def __init__(self, variables: Sequence[Variable], budgets: Mapping[Hashable, int], seconds: float) -> None:
        self.maximums = [variable.maximum for variable in variables]
        self.seconds = seconds
        terms: defaultdict[Hashable, dict[int, int]] = defaultdict(dict)
        for column, variable in enumerate(variables):
            for budget, amount in variable.takes.items():
                terms[budget][column] = amount
        rows = (Inequality(by_column, budgets[budget]) for budget, by_column in terms.items())
        self.rows = [row.reduced() for row in rows if self._can_bind(row)]
        self._in_digits: set[int] = set()

    def allows(self, counts: Sequence[int]) -> bool:
        within = all(count <= maximum for count, maximum in zip(counts, self.maximums, strict=True))
        return within and all(row.holds(counts) for row in self.rows)

    def maximize(self, gains: Sequence[float], start: list[int], *, share: float) -> Solution:
        """Maximize the gains in at most this share of the time that is left."""
        kept = self.seconds * (1 - share)
        while self.maximums and self.seconds > kept:
            solution = self._run(gains, start, self.seconds - kept)
            overdrawn = {number for number, row in enumerate(self.rows) if not row.holds(solution.counts)}
            if not overdrawn:
                better = np.dot(gains, solution.counts) > np.dot(gains, start) + 1e-9
                return solution if better else Solution(start, solution.optimal)
            if overdrawn <= self._in_digits:
                break
            self._in_digits |= overdrawn
        return Solution(start, not self.maximums)

    def _can_bind(self, row: Inequality) -> bool:
        return sum(max(0, term) * self.maximums[column] for column, term in row.terms.items()) > row.bound

    def _run(self, gains: Sequence[float], start: list[int], seconds: float) -> Solution:
        values = list(start)
        rows = []
        for number, row in enumerate(self.rows):
            rows += _digits(row, values) if number in self._in_digits else [row]
        carries = len(values) - len(start)
        highs = _highs([*gains, *[0] * carries], [*self.maximums, *[sum(self.maximums)] * carries], rows)
        highs.setOptionValue("time_limit", seconds)
        highs.setSolution(len(values), np.arange(len(values), dtype=np.int32), np.array(values, float))
        highs.run()
        self.seconds -= highs.getRunTime()
        solution = highs.getSolution()
        if not solution.value_valid:
            return Solution(start, False)
        counts = [round(value) for value in solution.col_value[: len(start)]]
        return Solution(counts, highs.getModelStatus().name == "kOptimal")


def _digits(row: Inequality, values: list[int]) -> list[Inequality]:
    """Rewrite a row as a long addition. Each carry is a new column, and its value is appended to `values`."""
    rows = []
    while row.largest > DIGIT:
        low = Inequality({column: term % DIGIT for column, term in row.terms.items()}, row.bound % DIGIT)
        carry = len(values)
        values.append(-((low.bound - sum(term * values[column] for column, term in low.terms.items())) // DIGIT))
        rows.append(Inequality(low.terms | {carry: -DIGIT}, low.bound))
        row = Inequality({column: term // DIGIT for column, term in row.terms.items()} | {carry: 1}, row.bound // DIGIT)
    return [*rows, row]


def _highs(gains: Sequence[float], maximums: Sequence[int], rows: Sequence[Inequality]) -> Any:
    import highspy  # Few processes ever need it.

    highs = new_solver()
    highs.setOptionValue("mip_rel_gap", 0.0)
    highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
    count = len(gains)
    highs.addCols(count, gains, [0] * count, maximums, 0, [], [], [])
    highs.changeColsIntegrality(count, range(count), [highspy.HighsVarType.kInteger] * count)
    for row in rows:
        scale = max(1, row.largest / DIGIT)
        terms = [term / scale for term in row.terms.values()]
        highs.addRow(-inf, row.bound / scale, len(terms), list(row.terms), terms)
    return highs


def new_solver() -> Any:
    """Return a HiGHS solver. Its library is loaded only in a process that comes to need it."""
    import highspy

    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 1)
    return highs
