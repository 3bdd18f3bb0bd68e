"""`max_ahead` limits how far ahead a job may be booked. The scheduler checks it when the booking is made."""

from math import ceil

from policies.rules.reasons import Reason
from policies.rules.rule import DocumentField, ValueRule
from policies.rules.sentences import span


class MaxAhead(ValueRule):
    key = "max_ahead"
    field = DocumentField(
        "span", "Furthest booking", help_text="How far ahead. Without it, 30 days.", section="time", hint="30 days"
    )
    code = "too_far_ahead"

    def sentence(self) -> str:
        return f"A job may be booked at most {span(self.value)} ahead."

    def check(self, ahead: float) -> Reason | None:
        """Return why a start that is this many seconds away breaks the rule, or None if it does not."""
        if ahead > self.value:
            return Reason(self.code, self.policy, requested=ceil(ahead), limit=self.value, rule=self)
        return None

    @staticmethod
    def message(reason: Reason) -> str:
        minutes = ceil((reason.requested or 0) / 60)
        return f"{reason.rule.sentence()} This one starts in {span(minutes * 60)}."


DEFAULT = MaxAhead(None, 30 * 86400)
"""This binds where no enforced policy has the rule."""
KIND = MaxAhead.kind()
