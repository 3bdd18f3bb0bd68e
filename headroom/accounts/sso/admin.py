"""Lists identities in the admin, where an operator approves those who wait."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth.forms import UsernameField
from django.contrib.humanize.templatetags.humanize import naturaltime
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.html import format_html

from headroom.accounts.forms import role_field
from headroom.accounts.models import Identity, User
from headroom.accounts.sessions import end_sessions
from headroom.accounts.sso import identities
from headroom.accounts.users import check_can_be_given, describe_account
from headroom.core.errors import HeadroomError
from headroom.core.forms import add_refusal
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.drafts import form_for
from headroom.core.forms.model_admin import GuardedAdmin
from headroom.core.forms.questions import Question, ask_first


def is_turned_on(request: HttpRequest) -> bool:
    """Return whether people can be approved. The demo has no provider, but a simulated person who waits."""
    return bool(settings.OIDC or settings.DEMO)


class IdentityForm(forms.Form):
    user = UsernameField(
        label="Account",
        max_length=150,
        help_text="A new name makes a new account. If this person already has one, give its name.",
    )
    role = role_field()


@admin.register(Identity)
class IdentityAdmin(GuardedAdmin):
    """Opening a waiting identity approves it. Deleting one declines it, or unlinks it from its account."""

    list_display = ["person", "full_name", "account", "last_sign_in"]
    list_select_related = ["user"]
    search_fields = ["username", "full_name", "email", "user__username"]
    ordering = [F("user").asc(nulls_first=True), "-seen_at"]
    actions = ["approve_all"]
    deletion_verb = "Remove"
    deletion_done = "Removed"
    deletion_note = (
        "A linked user is logged out and keeps their tokens. At their next sign-in the person counts as new, "
        "so to keep somebody out, deactivate their user instead."
    )

    @admin.display(ordering="email")
    def person(self, identity: Identity) -> str:
        return str(identity)

    @admin.display(ordering="user__username")
    def account(self, identity: Identity) -> str:
        if identity.user:
            return identity.user.username
        page = reverse("admin:accounts_identity_change", args=[identity.pk])
        return format_html('<a class="btn small" href="{}">Approve or decline</a>', page)

    @admin.display(description="last sign-in", ordering="seen_at")
    def last_sign_in(self, identity: Identity) -> str:
        return naturaltime(identity.seen_at)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def delete_queryset(self, request: HttpRequest, rows: QuerySet[Identity]) -> None:
        # Somebody who was attached to the wrong account must not stay logged in to it.
        end_sessions((row.user_id for row in rows if row.user_id), keep=request.session.session_key)
        identities.remove(rows)

    @admin.action(description="Approve selected people as new submitters", permissions=["approve"])
    def approve_all(self, request: HttpRequest, rows: QuerySet[Identity]) -> None:
        people = list(rows)
        approved = 0
        for identity in people:
            if identity.user is None and identities.approve_as_new(identity):
                approved += 1
            elif identity.user is None:
                messages.warning(request, f"{identity} still waits: their name or address is taken, or cannot be used.")
        selected = sum(identity.user is not None for identity in people)
        self.report_state(request, "approved", changed=approved, selected=selected)

    def has_approve_permission(self, request: HttpRequest) -> bool:
        return is_turned_on(request)

    def deletion_warnings(self, request: HttpRequest, rows: Sequence[Identity]) -> list[str]:
        users = {identity.user for identity in rows if identity.user and not identity.user.has_usable_password()}
        return sorted(f"{user} has no password, and may be left with no way to log in." for user in users)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **options: Any) -> HttpResponse:
        identity = self.get_object(request, object_id)
        if identity is None or (identity.user and request.method == "POST"):
            messages.info(request, "That identity is no longer waiting.")
            return redirect(self.url_of("changelist"))
        form = form_for(request, IdentityForm, initial={"user": identity.username})
        question = None
        if is_turned_on(request) and form.is_valid():
            try:
                question = self._approve(request, identity, form.cleaned_data["user"], form.cleaned_data["role"])
            except HeadroomError as error:
                add_refusal(form, error)
            else:
                if question is None:
                    can = "could now, with a real provider," if settings.DEMO else "can now"
                    messages.success(request, f"{identity} {can} sign in as {identity.user}.")
                    return redirect(self.url_of("changelist"))
        return admin_page(
            request,
            "admin/accounts/identity.html",
            str(identity),
            opts=self.opts,
            identity=identity,
            form=form,
            question=question,
            namesakes=[(user, describe_account(user)) for user in identities.namesakes(identity)],
        )

    def _approve(self, request: HttpRequest, identity: Identity, name: str, role: str) -> Question | None:
        """Give the identity the account of that name, or return the question to ask first if it exists."""
        user = User.named(name)
        if user is None:
            identities.approve(identity, name=name, role=role)
            return None
        check_can_be_given(user)
        warnings = [f"{identity} would act as {user} ({describe_account(user)}). Be sure that it is the same person."]
        if user.has_login:
            warnings.append(f"Somebody can already log in as {user}, and could link this identity themselves.")
        question = ask_first(request, warnings, heading=f"The account {user} exists", action=f"Attach to {user}")
        if question is None:
            identities.attach(identity, user)
        return question
