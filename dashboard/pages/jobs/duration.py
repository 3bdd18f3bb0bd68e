"""Changes a job's duration from its page, by adding to it or by setting the whole of it."""

from datetime import datetime

from django import forms
from django.contrib import messages
from django.http import HttpRequest
from rest_framework import serializers

from headroom.accounts.access import Caller
from headroom.core.errors import HeadroomError, Invalid
from headroom.core.forms.questions import Question, ask_first
from jobs import lifecycle
from jobs.lookups import current_job
from jobs.models import Job
from jobs.serializers import ExtensionSerializer
from nodes import generations
from policies.editor.fields import DurationField
from policies.rules.sentences import span


class DurationForm(forms.Form):
    """Each field is in a form of its own on the page, so only one is ever sent."""

    more = DurationField("More time", hint="Such as 2 h", help_text="Added to its duration.")
    duration = DurationField("Whole duration", hint="Such as 12 h", help_text="Counted from the job’s start.")
    question: Question | None = None

    @property
    def sent_field(self) -> str:
        return "more" if "more" in self.data else "duration"

    def save(self, request: HttpRequest, job: Job, now: datetime) -> bool:
        """Change the duration, and return whether that was done. If not, the form has an error or a question."""
        try:
            # Under the lock, the time is added to the duration that the job has now, and so is the question about it.
            with generations.fleet_lock():
                job = current_job(job.pk)
                duration = self._whole_duration(job)
                warnings = _shortening(job, duration, now)
                self.question = ask_first(request, warnings, heading="Shorten it?", action="Shorten it")
                if self.question:
                    return False
                lifecycle.extend(job=job, duration=duration, by=Caller.of(request).name, now=now)
        except HeadroomError as error:
            self.add_error(self.sent_field if error.attr == "duration" else None, error.detail)
            return False
        added = f"Added {span(self.cleaned_data['more'])}. " if self.sent_field == "more" else ""
        messages.success(request, f"{added}Its duration is now {span(duration)}.")
        return True

    def _whole_duration(self, job: Job) -> int:
        seconds = _checked(self.cleaned_data[self.sent_field])
        if self.sent_field == "duration":
            return seconds
        if job.duration is None:
            raise Invalid("This job has no time limit, so there is nothing to add to.")
        return _checked(job.duration + seconds)


def _checked(seconds: int | None) -> int:
    """Return the seconds if the API would take them as a duration, or raise Invalid."""
    if seconds is None:
        raise Invalid("Give a duration, such as “12 hours”.", attr="duration")
    try:
        return ExtensionSerializer().fields["duration"].run_validation(seconds)
    except serializers.ValidationError as error:
        raise Invalid(" ".join(map(str, error.detail)), attr="duration") from None


def _shortening(job: Job, duration: int, now: datetime) -> list[str]:
    """Return a warning if this duration is shorter, unless it is one that will be refused anyway."""
    ran = (now - job.started_at).total_seconds() if job.started_at else 0
    if not job.live or job.duration is None or not ran < duration < job.duration:
        return []
    sooner = span(job.duration - duration)
    return [f"That cuts its duration from {span(job.duration)} to {span(duration)}, so it ends {sooner} sooner."]
