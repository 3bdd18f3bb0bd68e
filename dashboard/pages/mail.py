"""Serves the page on which users say whether, and where, they want mail about their jobs."""

from collections import Counter
from datetime import datetime
from typing import Any, cast

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from dashboard.models import Destination, Notice, NoticeKind
from dashboard.notices import findings
from dashboard.notices.messages import TEST_BY_USER, Message, as_mail, digest
from headroom.accounts.access import AccessLevel, requires
from headroom.accounts.models import User
from headroom.core.forms.drafts import form_for


class MailForm(forms.Form):
    """Each field carries the value that it was opened with, so that saving changes only what was edited."""

    email = forms.EmailField(label="Your address", max_length=254, required=False, show_hidden_initial=True)
    wants_mail = forms.BooleanField(label="Send me mail about my jobs", required=False, show_hidden_initial=True)

    def clean(self) -> None:
        if "test" in self.data and not self.errors and not all(self.cleaned_data.values()):
            raise forms.ValidationError("For a test, give your address and tick the box.")


@requires(AccessLevel.VIEW)
def mail_page(request: HttpRequest) -> HttpResponse:
    if not (settings.MAIL_URL or settings.DEMO):
        raise Http404
    user = cast(User, request.user)
    form = form_for(request, MailForm, initial={"email": user.email, "wants_mail": user.wants_mail})
    if form.is_valid():
        test = "test" in request.POST and not settings.DEMO
        _save(user, {name: form.cleaned_data[name] for name in form.changed_data}, test=test)
        messages.success(request, _outcome(user) + " A test follows within a minute." * test)
        return redirect("mail")
    destination = Destination.objects.by_mail().filter(user=user).first()
    example = _example(user, timezone.now()) if settings.DEMO else None
    return render(request, "accounts/mail.html", {"form": form, "destination": destination, "example": example})


def _outcome(user: User) -> str:
    if settings.DEMO:
        return "Saved. The demo sends no mail."
    return f"Mail about your jobs goes to {user.email}." if user.wants_mail and user.email else "You get no mail."


def _example(user: User, now: datetime) -> Message | None:
    """Return the mail that the user's jobs give cause for now, or else that of the user with the most to hear."""
    found = list(findings.of_users(User.objects.all(), {}, now))
    if not found:
        return None
    counts = Counter(finding.user_id for finding in found if finding.user_id)
    owner = user if user.pk in counts else User.objects.get(pk=counts.most_common(1)[0][0])
    own = (finding for finding in found if finding.user_id == owner.pk)
    notices = [Notice(kind=finding.kind, text=finding.text, path=finding.path, created_at=now) for finding in own]
    return as_mail(digest(notices, now), owner.username)


@transaction.atomic
def _save(user: User, edited: dict[str, Any], *, test: bool) -> None:
    """Store what was edited. A test waits its turn like any notice, so that nobody can send a flood of them."""
    for name, value in edited.items():
        setattr(user, name, value)
    user.save(update_fields=list(edited))
    destinations = Destination.objects.by_mail().filter(user=user)
    if not (user.wants_mail and user.email):
        Notice.objects.filter(destination__in=destinations).delete()
    elif test:
        if not destinations.exists():
            Destination.by_mail_to(user.pk).save()
        test_notice = {"text": TEST_BY_USER, "created_at": timezone.now()}
        destinations.get().notices.get_or_create(kind=NoticeKind.TEST, defaults=test_notice)
    if edited or test:
        destinations.retry_soon(timezone.now())
