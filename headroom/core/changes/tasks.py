from datetime import timedelta

from celery import shared_task
from django.conf import settings
from django.utils import timezone

from headroom.core.changes.models import Change, SubjectKind
from headroom.core.database.bulk import delete_with_pauses
from headroom.core.health.clock_steps import may_delete_by_age


@shared_task(name="headroom.changes.tasks.delete_old_changes")
def delete_old_changes() -> None:
    """Delete the entries that have been kept long enough. Those of policies are their revisions, and stay."""
    now = timezone.now()
    old = Change.objects.filter(at__lt=now - timedelta(seconds=settings.CHANGES_KEEP)).exclude(kind=SubjectKind.POLICY)
    if may_delete_by_age(now):
        delete_with_pauses(old.order_by("pk"))
