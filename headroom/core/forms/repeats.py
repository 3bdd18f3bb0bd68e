"""Carries out each form once, however often a double click or a reload sends it.

Django masks the CSRF token anew for every page that it renders, so the token names one showing of a page, and no form
needs a field of its own. The first request stores a `FormSubmission`. A request with the same token and content waits
for its outcome, in whichever process it arrives, and gets the same answer.

A form has an outcome if its view redirects or calls `keep_outcome`. Any other answer, such as a form with errors,
leaves no submission.
"""

import hashlib
import json
from datetime import timedelta
from time import monotonic, sleep
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.messages.storage.cookie import MessageDecoder, MessageEncoder
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.deprecation import MiddlewareMixin

from headroom.core.forms.models import FormSubmission
from headroom.core.web.problems import problem

TOKEN_FIELD = "csrfmiddlewaretoken"
READ_ONLY_PREFIX = "/previews/"
WAIT_SECONDS = 15
POLL_SECONDS = 0.05
ABANDONED_AFTER = timedelta(minutes=5)
"""A submission that has no outcome by then was left by a process that died."""
RECENT = timedelta(seconds=30)
"""A repeat within this time is a double click, and is answered as if it were the first."""


def keep_outcome(request: HttpRequest, outcome: Any) -> None:
    """Record JSON for a view that answers with a page. A repeat runs the view again, to show `earlier_outcome`."""
    request.kept_outcome = outcome  # type: ignore[attr-defined]


def earlier_outcome(request: HttpRequest) -> Any:
    """Return what the view kept when this form was first sent, or None if this is the first time."""
    return getattr(request, "earlier_outcome", None)


def form_secret(request: HttpRequest, nonce: str) -> bytes:
    """Return 32 bytes that a repeat of this form can work out again, and that nothing stored gives away."""
    return salted_hmac("form secret", f"{nonce}:{request.POST.get(TOKEN_FIELD)}", algorithm="sha256").digest()


class SubmitOnceMiddleware(MiddlewareMixin):
    """Answers a repeated form as it did the first. It runs after the CSRF check, so it sees only our own pages."""

    def process_view(self, request: HttpRequest, view: Any, args: Any, kwargs: Any) -> HttpResponse | None:
        if request.method != "POST" or getattr(view, "csrf_exempt", False):
            return None
        token = request.POST.get(TOKEN_FIELD, "")
        if len(token) != CSRF_TOKEN_LENGTH:  # A script may send the cookie's own value, which names no page.
            return None
        if request.path_info.startswith(READ_ONLY_PREFIX):
            return None
        key = _keyed_hash(token)
        digest = _digest(request)
        deadline = monotonic() + WAIT_SECONDS
        while monotonic() < deadline:
            submission = FormSubmission.objects.filter(key=key, digest=digest).first()
            if submission and submission.outcome is not None:
                return _replay_outcome(request, submission)
            if submission is None or timezone.now() - submission.created_at > ABANDONED_AFTER:
                # An anonymous caller changes nothing, but may be repeating the password change that logged it out.
                if not request.user.is_authenticated:
                    return None
                if _claim(key, digest):
                    request.submission = FormSubmission.objects.filter(key=key, digest=digest)  # type: ignore[attr-defined]
                    return None
            sleep(POLL_SECONDS)
        detail = "This form was already sent, and is still being carried out. Reload this page to see what came of it."
        return problem(request, 409, "in_progress", detail)

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        submission: QuerySet[FormSubmission] | None = getattr(request, "submission", None)
        if submission is None:
            return response
        if hasattr(request, "kept_outcome"):
            submission.update(outcome={"kept": request.kept_outcome})
        elif isinstance(response, HttpResponseRedirect):
            shown = list(messages.get_messages(request))
            _queue_messages(request, shown)
            submission.update(outcome={"location": response.url, "messages": json.dumps(shown, cls=MessageEncoder)})
        else:
            submission.delete()
        return response


def _keyed_hash(text: str) -> str:
    return salted_hmac("form submission", text, algorithm="sha256").hexdigest()


def _digest(request: HttpRequest) -> str:
    files = []
    for name, file in request.FILES.items():
        content = hashlib.file_digest(file, "sha256")  # type: ignore[arg-type]
        file.seek(0)  # type: ignore[union-attr]
        files.append((name, content.hexdigest()))
    return _keyed_hash(json.dumps([request.get_full_path(), sorted(request.POST.lists()), files]))


def _claim(key: str, digest: str) -> bool:
    """Store the submission, and return False if a repeat has just done so.

    The page's earlier submissions are deleted, so that draining a node, opening it and draining it again is no repeat.
    """
    now = timezone.now()
    FormSubmission.objects.filter(created_at__lt=now - timedelta(seconds=settings.SESSION_COOKIE_AGE)).delete()
    FormSubmission.objects.filter(key=key, outcome__isnull=True, created_at__lt=now - ABANDONED_AFTER).delete()
    FormSubmission.objects.filter(key=key, outcome__isnull=False).exclude(digest=digest).delete()
    return FormSubmission.objects.get_or_create(digest=digest, defaults={"key": key, "created_at": now})[1]


def _replay_outcome(request: HttpRequest, submission: FormSubmission) -> HttpResponse | None:
    outcome: Any = submission.outcome
    if "kept" in outcome:
        request.earlier_outcome = outcome["kept"]  # type: ignore[attr-defined]
        return None
    unread = list(messages.get_messages(request))
    if timezone.now() - submission.created_at > RECENT:
        messages.info(request, "You had already sent this form, so it was not carried out again.")
    shown = json.loads(outcome["messages"], cls=MessageDecoder)
    _queue_messages(request, unread + [message for message in shown if message not in unread])
    return HttpResponseRedirect(outcome["location"])


def _queue_messages(request: HttpRequest, shown: list[Any]) -> None:
    """Queue messages for the next page. Reading a request's messages takes them off that queue."""
    for message in shown:
        messages.add_message(request, message.level, message.message, message.extra_tags)
