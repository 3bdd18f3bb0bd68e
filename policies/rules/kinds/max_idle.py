"""`max_idle` lets a waiting job evict a job whose cards do nothing. The scheduler tracks and evicts such jobs."""

from policies.rules.reasons import Reason
from policies.rules.rule import DocumentField, ValueRule
from policies.rules.sentences import counted, span

LONGEST_GRACE = 15 * 60


class MaxIdle(ValueRule):
    key = "max_idle"
    field = DocumentField(
        "span",
        "Longest idle time",
        help_text="A job whose cards do nothing for this long is warned, then evicted if another job needs its place.",
        section="time",
    )
    code = "evicts_idle_jobs"
    restricts = False

    @property
    def grace(self) -> float:
        """Return the seconds that a job's owner has between the warning and the eviction."""
        return min(self.value / 2, LONGEST_GRACE)

    def sentence(self) -> str:
        return f"A job whose cards are all idle for {span(self.value)} is evicted if that lets a waiting job start."

    @staticmethod
    def message(reason: Reason) -> str:
        jobs = counted(reason.given or 0, "job")
        return f"In the queue it starts within moments, by evicting {jobs} whose cards have been idle too long."


KIND = MaxIdle.kind()
