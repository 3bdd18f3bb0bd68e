"""Tracks each user's running jobs and dominant share, by which the queue is ordered."""

from collections import Counter, defaultdict

from headroom.common.units import Amounts
from jobs.scheduler.records import RunningJob


class FairShare:
    def __init__(self, total: Counter[str]) -> None:
        self.jobs_by_user: dict[str, dict[int, RunningJob]] = defaultdict(dict)
        self.allocated_by_user: dict[str, Counter[str]] = defaultdict(Counter)
        self._total = total
        self._shares: dict[str, float] = {}
        self._shares_before: dict[str, tuple[float, float]] = {}

    def count(self, job: RunningJob, sign: int) -> None:
        """Add a running job with +1, or take it away with -1."""
        if sign > 0:
            self.jobs_by_user[job.user][job.id] = job
        else:
            del self.jobs_by_user[job.user][job.id]
        for name, amount in job.amounts.items():
            self.allocated_by_user[job.user][name] += sign * amount
        self._shares.pop(job.user, None)
        self._shares_before.pop(job.user, None)

    def clear_cache(self) -> None:
        """Forget the memoized shares, because the fleet's total has changed."""
        self._shares.clear()
        self._shares_before.clear()

    def of(self, user: str) -> float:
        """Return the largest part of any one resource of the fleet that a user's running jobs have."""
        if user not in self._shares:
            self._shares[user] = self._dominant_share(self.allocated_by_user.get(user, {}))
        return self._shares[user]

    def before(self, user: str, turn: float) -> float:
        """Return the dominant share of those of a user's running jobs that arrived before this turn."""
        known = self._shares_before.get(user)
        if known is None or known[0] != turn:
            allocated = Counter(self.allocated_by_user.get(user))
            for job in self.jobs_by_user.get(user, {}).values():
                if not 0 < job.id <= turn:  # The jobs of a batch have negative ids until they are saved.
                    allocated.subtract(job.amounts)
            known = self._shares_before[user] = turn, self._dominant_share(allocated)
        return known[1]

    def _dominant_share(self, allocated: Amounts) -> float:
        return max((allocated[name] / self._total[name] for name in allocated if self._total[name]), default=0)
