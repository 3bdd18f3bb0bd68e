"""Serves the page on which a user approves the token that `headroom login` has made."""

import re
from typing import Any, cast

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from headroom.accounts.access import AccessLevel, requires
from headroom.accounts.forms import TokenForm
from headroom.accounts.models import Token, User
from headroom.accounts.tokens import store_token
from headroom.common.tokens import confirmation_code
from headroom.core.errors import Invalid
from headroom.core.forms import add_refusal
from headroom.core.forms.drafts import form_for


class LinkForm(forms.Form):
    """These are the parameters of the link that the terminal prints."""

    digest = forms.RegexField(r"\A[0-9a-f]{64}\Z")
    begins = forms.RegexField(r"\Ahr_[\w-]{5}\Z")
    machine = forms.CharField(max_length=253)


class ApprovalForm(TokenForm):
    """The code is typed, so that a link which somebody else has sent cannot be approved with one click."""

    code = forms.CharField(
        label="Code in the terminal",
        max_length=20,
        widget=forms.TextInput({"autofocus": True, "autocomplete": "off", "inputmode": "numeric"}),
    )
    field_order = ["code"]

    def __init__(self, *args: Any, digest: str, **options: Any) -> None:
        super().__init__(*args, for_agents=False, **options)
        self.digest = digest

    def clean_code(self) -> None:
        if re.sub(r"[\s-]", "", self.cleaned_data["code"]) != confirmation_code(self.digest):
            raise forms.ValidationError("That is not the code which the terminal shows with this link.")


@requires(AccessLevel.VIEW)
def approve_terminal(request: HttpRequest) -> HttpResponse:
    link = LinkForm(request.GET)
    if not link.is_valid():
        raise Invalid("This link is incomplete. Copy the whole line from the terminal, or run `headroom login` again.")
    user = cast(User, request.user)
    digest = link.cleaned_data["digest"]
    if Token.objects.filter(digest=digest).exists():
        messages.info(request, "That login has already been approved.")
        return redirect("tokens")
    machine = link.cleaned_data["machine"]
    form = form_for(request, ApprovalForm, user=user, digest=digest, initial={"name": f"Terminal on {machine}"[:100]})
    if form.is_valid():
        token = Token(user=user, digest=digest, prefix=link.cleaned_data["begins"])
        token.name = form.cleaned_data["name"]
        token.role = form.cleaned_data["role"]
        try:
            store_token(token)
        except Invalid as error:
            add_refusal(form, error)
        else:
            messages.success(request, "Your terminal is logged in. You can close this page.")
            return redirect("tokens")
    return render(request, "accounts/terminal.html", {"form": form, "machine": machine})
