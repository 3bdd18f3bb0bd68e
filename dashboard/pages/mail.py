"""Serves the page on which users say whether, and where, they want mail about their jobs."""

from typing import Any, cast

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from dashboard.models import Destination, Notice, NoticeKind
from dashboard.notices.messages import TEST_BY_USER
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
    if not settings.MAIL_URL:
        raise Http404
    user = cast(User, request.user)
    form = form_for(request, MailForm, initial={"email": user.email, "wants_mail": user.wants_mail})
    if form.is_valid():
        _save(user, {name: form.cleaned_data[name] for name in form.changed_data}, test="test" in request.POST)
        outcome = (
            f"Mail about your jobs goes to {user.email}." if user.wants_mail and user.email else "You get no mail."
        )
        messages.success(request, outcome + " A test follows within a minute." * ("test" in request.POST))
        return redirect("mail")
    destination = Destination.objects.by_mail().filter(user=user).first()
    return render(request, "accounts/mail.html", {"form": form, "destination": destination})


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
