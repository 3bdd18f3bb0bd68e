from datetime import timedelta

from celery import shared_task
from django.conf import settings
from django.utils import timezone

from headroom.core.changes.models import Change, SubjectKind
from headroom.core.database.bulk import repeat_with_pauses
from headroom.core.health.clock_steps import may_delete_by_age

BATCH = 500


@shared_task(name="headroom.changes.tasks.delete_old_changes")
def delete_old_changes() -> None:
    """Delete the entries that have been kept long enough. Those of policies are their revisions, and stay."""
    now = timezone.now()
    old = Change.objects.filter(at__lt=now - timedelta(seconds=settings.CHANGES_KEEP)).exclude(kind=SubjectKind.POLICY)

    def delete_batch() -> bool:
        keys = list(old.order_by("pk").values_list("pk", flat=True)[:BATCH])
        return Change.objects.filter(pk__in=keys).delete()[0] > 0

    if may_delete_by_age(now):
        repeat_with_pauses(delete_batch)
