from collections.abc import Iterable
from datetime import datetime
from typing import Self

from django.conf import settings
from django.db import models

from headroom.accounts.models import User

BY_MAIL = models.Q(url="", user__isnull=False)
"""Such a destination is its user's own address, reached through the site's mail server."""
MIN_INTERVAL = 60
"""Two messages to a destination are this many seconds apart, as is the first retry. Each failure doubles it."""


class NoticeKind(models.TextChoices):
    """A kind says what a notice is about. Its label heads the list of such notices in a message."""

    STALE = "stale", "Stale nodes"
    OVERFULL = "overfull", "Overfull nodes"
    STRANDED = "stranded", "Nodes with stranded GPUs"
    UNBOOKED = "unbooked", "Cards in use without a job"
    INTRUDED = "intruded", "Booked cards that somebody else uses"
    ABSENT = "absent", "Absent cards"
    EVICTED = "evicted", "Jobs evicted"
    EXPIRING = "expiring", "Jobs about to expire"
    IDLE = "idle", "Idle jobs"
    STARTED = "started", "Jobs started"
    BOOKING = "booking", "Changes to jobs booked ahead"
    TEST = "test", "Test"


def mail_recipients() -> models.QuerySet[User]:
    """Return the users who get mail, if the site sends any."""
    return User.objects.filter(is_active=True, wants_mail=True).exclude(email="")


class DestinationQuerySet(models.QuerySet["Destination"]):
    def by_mail(self) -> Self:
        return self.filter(BY_MAIL)

    def receiving(self) -> Self:
        """Leave out the addresses of users who get no mail."""
        return self.filter(~BY_MAIL | models.Q(user__in=mail_recipients()) if settings.MAIL_URL else ~BY_MAIL)

    def add_mail(self, user_ids: Iterable[int]) -> None:
        """Give each of these users a destination by mail, unless they have one."""
        lacking = set(user_ids).difference(self.by_mail().values_list("user_id", flat=True))
        Destination.objects.bulk_create(map(Destination.by_mail_to, lacking), ignore_conflicts=True)

    def retry_soon(self, now: datetime) -> None:
        """Cut short the long wait that follows several failures."""
        soon = now.timestamp() + MIN_INTERVAL
        self.filter(failures__gt=1, due__gt=soon).update(due=soon)


class Destination(models.Model):
    """A destination receives the notices about its user's jobs, or the operators' notices if it has no user."""

    name = models.CharField(max_length=100, unique=True)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True, related_name="+")
    url = models.TextField(help_text="An Apprise URL. It holds secrets, so it is never shown or logged.")
    service = models.CharField(max_length=100)
    created_at = models.DateTimeField(auto_now_add=True)

    due = models.FloatField(default=0, help_text="Nothing is sent before this Unix time.")
    failures = models.PositiveIntegerField(default=0, help_text="How many deliveries in a row have failed.")
    sent_at = models.DateTimeField(null=True)
    failed_at = models.DateTimeField(null=True)
    failure = models.CharField(max_length=200, blank=True)

    objects = DestinationQuerySet.as_manager()

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def by_mail_to(cls, user_id: int) -> Self:
        return cls(name=f"Mail to user {user_id}", user_id=user_id, service="Mail")

    @property
    def is_by_mail(self) -> bool:
        return self.user_id is not None and not self.url


class Episode(models.Model):
    """An episode is one problem or event, from when it is first seen until it has stayed away for a while."""

    kind = models.CharField(max_length=16, choices=NoticeKind)
    subject = models.CharField(max_length=64)
    since = models.DateTimeField()
    told = models.BooleanField(default=False)
    told_to = models.JSONField(default=list, help_text="The ids of the destinations that have had its notice.")
    gone_since = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["kind", "subject"], name="one_episode_per_subject")]

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}"


class Notice(models.Model):
    """A notice is a line of text that one destination has yet to receive."""

    destination = models.ForeignKey(Destination, models.CASCADE, related_name="notices")
    kind = models.CharField(max_length=16, choices=NoticeKind)
    text = models.TextField()
    path = models.TextField(help_text="The page that says more.")
    created_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.text
