"""Turns findings into notices. A destination hears of a finding once, however long that lasts."""

from collections import defaultdict
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction

from dashboard.models import Destination, Episode, Notice, NoticeKind, mail_recipients
from dashboard.notices import findings
from headroom.core.database.bulk import batches, upsert
from nodes import generations

LOCK = "notices"
"""Advancing this counter locks its row, which keeps two workers from reporting one episode."""
MIN_DURATION: dict[str, timedelta] = {
    NoticeKind.STALE: timedelta(minutes=1),
    NoticeKind.OVERFULL: timedelta(minutes=1),
    NoticeKind.UNBOOKED: timedelta(minutes=2),
    NoticeKind.INTRUDED: timedelta(minutes=2),
    NoticeKind.ABSENT: timedelta(minutes=2),
    NoticeKind.STRANDED: timedelta(minutes=10),
}
EVENTS = (NoticeKind.STARTED, NoticeKind.EVICTED)
"""These are over once they have happened. A destination that is added later hears of all other current episodes."""
RESOLVED_AFTER = timedelta(minutes=30)
"""A finding that comes back sooner than this belongs to the same episode."""
DELETE_BATCH = 500


def watch(*, now: datetime) -> None:
    """Record what is wrong now, and queue a notice for each destination that has not heard of it."""
    found = list(findings.of_jobs(now))
    if settings.MAIL_URL and found:
        owners = {finding.user_id for finding in found if finding.user_id}
        Destination.objects.add_mail(owners.intersection(mail_recipients().values_list("pk", flat=True)))
    if Destination.objects.filter(user=None).exists():
        found += findings.of_nodes(now)
    current = {(finding.kind, finding.subject): finding for finding in found}
    # Looking first without the lock means that a pass in which nothing changed writes nothing.
    if EpisodeChanges(current, now).any():
        with transaction.atomic():
            generations.advance(LOCK)
            EpisodeChanges(current, now).save()


class EpisodeChanges:
    """Works out the episodes and notices that the current findings create, change and resolve."""

    def __init__(self, current: dict[tuple[str, str], findings.Finding], now: datetime) -> None:
        self.now = now
        self.destinations_of: defaultdict[int | None, list[int]] = defaultdict(list)
        for pk, user_id in Destination.objects.receiving().values_list("pk", "user_id"):
            self.destinations_of[user_id].append(pk)
        self.notices: list[Notice] = []
        self.saved: list[Episode] = []
        self.resolved: list[int] = []
        new_findings = dict(current)
        for episode in Episode.objects.all():
            if finding := new_findings.pop((episode.kind, episode.subject), None):
                if self._notify(episode, finding) or episode.gone_since:
                    episode.gone_since = None
                    self.saved.append(episode)
            elif not episode.told or now - (episode.gone_since or now) >= RESOLVED_AFTER:
                self.resolved.append(episode.pk)
            elif episode.gone_since is None:
                episode.gone_since = now
                self.saved.append(episode)
        for finding in new_findings.values():
            episode = Episode(kind=finding.kind, subject=finding.subject, since=now)
            self._notify(episode, finding)
            self.saved.append(episode)

    def _notify(self, episode: Episode, finding: findings.Finding) -> bool:
        """Make a notice for each destination that is due one, and return whether there was any."""
        is_too_new = self.now - episode.since < MIN_DURATION.get(episode.kind, timedelta())
        if is_too_new or (episode.told and episode.kind in EVENTS):
            return False
        recipients = [pk for pk in self.destinations_of[finding.user_id] if pk not in episode.told_to]
        for pk in recipients:
            self.notices.append(
                Notice(destination_id=pk, kind=finding.kind, text=finding.text, path=finding.path, created_at=self.now)
            )
        episode.told = True
        episode.told_to += recipients
        return bool(recipients)

    def any(self) -> bool:
        return bool(self.saved or self.resolved)

    def save(self) -> None:
        upsert([episode for episode in self.saved if episode.pk])
        Episode.objects.bulk_create(episode for episode in self.saved if not episode.pk)
        for ids in batches(self.resolved, DELETE_BATCH):
            Episode.objects.filter(pk__in=ids).delete()
        Notice.objects.bulk_create(self.notices)
