"""Lets operators manage the destinations of notices in the admin."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.humanize.templatetags.humanize import naturaltime
from django.db import transaction
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.html import format_html
from unfold.decorators import action
from unfold.widgets import UnfoldAdminPasswordWidget

from dashboard.models import BY_MAIL, Destination
from dashboard.notices import delivery, services
from dashboard.pages.changes.log import ChangeAdmin
from headroom.core.changes.models import Change
from headroom.core.errors import Invalid
from headroom.core.forms.model_admin import GuardedAdmin

admin.site.register(Change, ChangeAdmin)


class DestinationForm(forms.ModelForm):
    address = forms.CharField(
        label="Apprise URL",
        max_length=2000,
        widget=UnfoldAdminPasswordWidget({"autocomplete": "new-password"}),
        help_text="Such as slack://TOKEN_A/TOKEN_B/TOKEN_C, mailtos://USER:PASSWORD@example.org or "
        "jsons://example.org/hook. It is never shown again.",
    )

    stored_secrets = {"address": "url"}

    class Meta:
        model = Destination
        fields = ["name", "user"]
        help_texts = {
            "name": "What you know it by, such as “Operators’ chat”.",
            "user": "Empty for the operators’ notices about nodes. With a user, the notices about that user’s jobs.",
        }

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.instance.pk:
            self.fields["address"].required = False
            self.fields["address"].help_text = "A URL is stored. Leave this empty to keep it."

    def clean_address(self) -> str:
        if url := self.cleaned_data["address"]:
            try:
                self.instance.service = services.service_of(url)
            except Invalid as error:
                raise forms.ValidationError(error.detail) from None
            self.instance.url = url
            self.instance.failures = self.instance.due = 0
        return url


@admin.register(Destination)
class DestinationAdmin(GuardedAdmin):
    form = DestinationForm
    autocomplete_fields = ["user"]
    list_display = ["name", "recipient", "service", "state", "last_failure"]
    list_select_related = ["user"]
    search_fields = ["name", "user__username"]
    actions = ["send_test"]
    actions_submit_line = ["save_and_test"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Destination]:
        """List a user's own address only while mail to it fails, since nobody has to manage it."""
        listed = ~BY_MAIL | Q(failures__gt=0, pk__in=Destination.objects.receiving().values("pk"))
        return super().get_queryset(request).filter(listed).annotate(waiting=Count("notices")).order_by("name")

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        """Offer the test on a new destination too, which Unfold does only for a saved one."""
        buttons = {"actions_submit_line": self.get_actions_submit_line(request, 0)}
        return super().add_view(request, form_url, buttons | (extra_context or {}))

    def has_change_permission(self, request: HttpRequest, obj: Destination | None = None) -> bool:
        return not (obj and obj.is_by_mail) and super().has_change_permission(request, obj)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Refuse a filter on the URL, by which somebody could spell it out."""
        return lookup.partition("__")[0] != "url" and super().lookup_allowed(lookup, value, request)

    def get_readonly_fields(self, request: HttpRequest, obj: Destination | None = None) -> list[str]:
        """Keep a saved destination's user fixed, so that waiting notices never reach somebody else."""
        return ["recipient", "service", "state", "last_failure"] if obj else []

    def get_fields(self, request: HttpRequest, obj: Destination | None = None) -> list[str]:
        if obj and obj.is_by_mail:
            return self.get_readonly_fields(request, obj)
        return ["name", "address", *(self.get_readonly_fields(request, obj) or ["user"])]

    @admin.display(description="for", ordering="user__username")
    def recipient(self, destination: Destination) -> str:
        return f"Jobs of {destination.user.username}" if destination.user else "The operators"

    @admin.display(description="state")
    def state(self, destination: Any) -> str:
        if destination.failures and destination.waiting:
            retry = naturaltime(max(timezone.now(), datetime.fromtimestamp(destination.due, UTC)))
            text = f"{destination.waiting:,} waiting; next try {retry}"
            return format_html('<span class="badge danger">Failing</span> {}', text)
        return f"Last sent {naturaltime(destination.sent_at)}" if destination.sent_at else "Nothing sent yet"

    @admin.display(description="last failure", ordering="failed_at")
    def last_failure(self, destination: Destination) -> str:
        return f"{naturaltime(destination.failed_at)}: {destination.failure}" if destination.failed_at else "None"

    @admin.action(description="Send a test to selected destinations")
    def send_test(self, request: HttpRequest, destinations: QuerySet[Destination]) -> None:
        if destinations.count() > delivery.MAX_PARALLEL:
            self.message_user(request, f"Test at most {delivery.MAX_PARALLEL} destinations at a time.", messages.ERROR)
        else:
            self._test(request, list(destinations))

    @action(description="Save and send a test")
    def save_and_test(self, request: HttpRequest, destination: Destination) -> None:
        # On SQLite an open transaction would keep admissions waiting for the service.
        transaction.on_commit(lambda: self._test(request, [destination]))

    def _test(self, request: HttpRequest, destinations: Sequence[Destination]) -> None:
        failures = delivery.send_tests(destinations=destinations, now=timezone.now())
        for destination, failure in zip(destinations, failures, strict=True):
            if failure:
                self.message_user(request, f"The test to “{destination}” failed. {failure}", messages.ERROR)
            else:
                self.message_user(request, f"A test was sent to “{destination}”.", messages.SUCCESS)
