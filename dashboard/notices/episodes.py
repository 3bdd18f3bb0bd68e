"""Turns findings into notices, once for each episode."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction

from dashboard.models import Destination, Episode, Kind, Notice
from dashboard.notices import findings
from dashboard.notices.findings import Finding
from headroom.bulk import batches
from nodes import revisions

LOCK = "notices"
"""The counter whose row keeps two workers from telling of one episode."""
MUST_LAST: dict[str, timedelta] = {
    Kind.STALE: timedelta(minutes=1),
    Kind.OVERFULL: timedelta(minutes=1),
    Kind.UNBOOKED: timedelta(minutes=2),
    Kind.STRANDED: timedelta(minutes=10),
}
QUIET = timedelta(minutes=30)
"""What comes back sooner than this is the same episode."""
BATCH = 500


def watch(*, now: datetime) -> None:
    found = list(findings.of_jobs(now))
    if Destination.objects.filter(user=None).exists():
        found += findings.of_nodes(now)
    current = {(finding.kind, finding.subject): finding for finding in found}
    # Looking first without the lock means that a pass in which nothing changed writes nothing.
    if _Changes(current, now).any():
        with transaction.atomic():
            revisions.advance(LOCK)
            _Changes(current, now).save()


class _Changes:
    """What the current findings do to the stored episodes."""

    def __init__(self, current: dict[tuple[str, str], Finding], now: datetime) -> None:
        self.now = now
        self.news: list[Finding] = []
        self.told: list[int] = []
        self.back: list[int] = []
        self.gone: list[int] = []
        self.over: list[int] = []
        unseen = dict(current)
        for episode in Episode.objects.values_list("pk", "kind", "subject", "since", "told", "gone_since", named=True):
            finding = unseen.pop((episode.kind, episode.subject), None)
            if finding is None:
                if not episode.told or now - (episode.gone_since or now) >= QUIET:
                    self.over.append(episode.pk)
                elif episode.gone_since is None:
                    self.gone.append(episode.pk)
            elif episode.gone_since:
                self.back.append(episode.pk)
            elif not episode.told and now - episode.since >= MUST_LAST[episode.kind]:
                self.told.append(episode.pk)
                self.news.append(finding)
        self.begun = list(unseen)
        self.news += [finding for finding in unseen.values() if finding.kind not in MUST_LAST]

    def any(self) -> bool:
        return any((self.begun, self.told, self.back, self.gone, self.over))

    def save(self) -> None:
        Episode.objects.bulk_create(
            Episode(kind=kind, subject=subject, since=self.now, told=kind not in MUST_LAST)
            for kind, subject in self.begun
        )
        _update(self.told, told=True)
        _update(self.back, gone_since=None)
        _update(self.gone, gone_since=self.now)
        for ids in batches(self.over, BATCH):
            Episode.objects.filter(pk__in=ids).delete()
        _queue(self.news, self.now)


def _update(episodes: Sequence[int], **fields: object) -> None:
    for ids in batches(episodes, BATCH):
        Episode.objects.filter(pk__in=ids).update(**fields)


def _queue(news: Sequence[Finding], now: datetime) -> None:
    destinations: defaultdict[int | None, list[int]] = defaultdict(list)
    for pk, user_id in Destination.objects.values_list("pk", "user_id"):
        destinations[user_id].append(pk)
    Notice.objects.bulk_create(
        Notice(destination_id=pk, kind=finding.kind, text=finding.text, path=finding.path, created_at=now)
        for finding in news
        for pk in destinations[finding.user_id]
    )
