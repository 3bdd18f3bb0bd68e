"""Maintains the tables of sessions, failed logins and form submissions."""

from datetime import datetime, timedelta
from typing import Any

from axes.models import AccessAttempt
from django.conf import settings
from django.contrib.sessions.models import Session

from headroom.core.database.bulk import delete_with_pauses
from headroom.core.forms.models import FormSubmission
from headroom.core.health.clock_steps import shift_times


def delete_expired(*, now: datetime) -> None:
    """Delete the sessions and the failed logins that no longer count."""
    delete_with_pauses(
        Session.objects.filter(expire_date__lt=now),
        AccessAttempt.objects.filter(attempt_time__lt=now - settings.AXES_COOLOFF_TIME),
    )


def follow_step(*, step: timedelta, **details: Any) -> None:
    shift_times(Session.objects.all(), step, "expire_date")
    shift_times(AccessAttempt.objects.all(), step, "attempt_time")
    shift_times(FormSubmission.objects.all(), step, "created_at")
