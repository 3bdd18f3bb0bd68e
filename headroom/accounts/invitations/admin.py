"""Lets an operator invite a pasted list of people, and renew or withdraw their links."""

import secrets
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.humanize.templatetags.humanize import naturaltime
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from headroom.accounts.forms import role_field
from headroom.accounts.invitations import links
from headroom.accounts.invitations.plans import plan_invitations
from headroom.accounts.models import Invitation, InvitationQuerySet, User
from headroom.core.changes.tracking import watching
from headroom.core.errors import HeadroomError
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.drafts import form_for
from headroom.core.forms.model_admin import GuardedAdmin
from headroom.core.forms.questions import ask_first
from headroom.core.forms.repeats import earlier_outcome, form_secret, keep_outcome

EXAMPLE = "ann, vision\nbob, bob@example.org, vision, speech\nCarla Diaz <carla@example.org>, speech"


class RosterForm(forms.Form):
    people = forms.CharField(
        strip=False,
        widget=forms.Textarea({"rows": 10, "placeholder": EXAMPLE, "spellcheck": "false", "autocapitalize": "off"}),
        help_text="One person a line: a name, then any groups and an address. Rows from a spreadsheet work too.",
    )
    role = role_field()


@admin.register(Invitation)
class InvitationAdmin(GuardedAdmin):
    """Deleting an invitation withdraws it."""

    list_display = ["user", "address", "link"]
    list_display_links = None
    list_select_related = ["user"]
    search_fields = ["user__username", "user__email"]
    ordering = ["user__folded_name"]
    list_before_template = "admin/accounts/invite_button.html"
    actions = ["renew"]
    deletion_verb = "Withdraw"
    deletion_done = "Withdrew"
    deletion_note = "The link stops working. The user stays, without a login."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Invitation]:
        return super().get_queryset(request).annotate(works=Exists(links.usable().filter(pk=OuterRef("pk"))))

    def address(self, invitation: Invitation) -> str:
        return invitation.user.email

    @admin.display(ordering="expires_at")
    def link(self, invitation: Any) -> str:
        return f"Expires {naturaltime(invitation.expires_at)}" if invitation.works else "No longer works"

    def delete_queryset(self, request: HttpRequest, invitations: InvitationQuerySet) -> None:
        invitations.withdraw()

    def change_view(self, request: HttpRequest, *args: Any, **options: Any) -> HttpResponse:
        """Redirect to the list, which already shows every field."""
        return redirect(self.url_of("changelist"))

    def add_view(self, request: HttpRequest, *args: Any, **options: Any) -> HttpResponse:
        if outcome := earlier_outcome(request):
            return self._show_links(request, **outcome)
        form = form_for(request, RosterForm)
        plan = None
        question = None
        if form.is_valid():
            try:
                with transaction.atomic():
                    plan = plan_invitations(form.cleaned_data["people"], role=form.cleaned_data["role"])
                    # The button agrees to this plan only, so a list that was edited since is shown again.
                    question = ask_first(request, [repr(plan)])
                    nonce = secrets.token_urlsafe(32)
                    invited = [] if question else plan.carry_out(links.InvitationKeys(form_secret(request, nonce)))
            except HeadroomError as error:
                form.add_error("people", forms.ValidationError(error.detail.split("\n")))
                plan = None
            else:
                if question is None:
                    return self._show_links(request, nonce, [user.pk for user in invited])
        return self._page(request, "invite", "Invite people", form=form, plan=plan, question=question)

    @admin.action(description="Make new links for selected invitations")
    def renew(self, request: HttpRequest, invitations: QuerySet[Invitation]) -> HttpResponse:
        if outcome := earlier_outcome(request):
            return self._show_links(request, **outcome)
        users = [invitation.user for invitation in invitations]
        nonce = secrets.token_urlsafe(32)
        with watching(User, [user.pk for user in users]):
            links.InvitationKeys(form_secret(request, nonce)).issue(users)
        return self._show_links(request, nonce, [user.pk for user in users])

    def _show_links(self, request: HttpRequest, nonce: str, user_ids: list[int]) -> HttpResponse:
        keep_outcome(request, {"nonce": nonce, "user_ids": user_ids})
        users = User.objects.in_bulk(user_ids)
        keys = links.InvitationKeys(form_secret(request, nonce))
        made = keys.links((users[pk] for pk in user_ids if pk in users), request)
        table = "\n".join(f"{user}\t{user.email}\t{link}" for user, link in made)
        return self._page(request, "invitation_links", "Invitation links", links=made, table=table)

    def _page(self, request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
        return admin_page(
            request, f"admin/accounts/{template}.html", title, opts=self.opts, days=links.VALID_FOR.days, **context
        )
