"""Serves the page that an invitation's link opens."""

from django.conf import settings
from django.contrib import auth, messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters

from headroom.accounts.forms import SetupForm
from headroom.accounts.invitations import links
from headroom.accounts.users import BACKEND, save_user
from headroom.common.tokens import digest
from headroom.core.changes.authors import acting
from headroom.core.errors import HeadroomError
from headroom.core.forms import add_refusal


@never_cache
@sensitive_post_parameters()
def invitation(request: HttpRequest) -> HttpResponse:
    if "key" in request.GET:
        # No page is ever shown at the link itself, so no Referer can hold it. A sentence may end right after a link.
        request.session[links.SESSION_KEY] = digest(request.GET["key"].strip(" .,;)>"))
        return redirect("invitation")
    user = links.invited_user(request.session)
    if user is None:
        return render(request, "accounts/invitation_spent.html", status=404)
    # The browser may have opened somebody else's link in another tab since it was given this form.
    form = SetupForm(request.POST if request.POST.get("username") == user.username else None)
    form.initial["username"] = user.username
    form.fields["username"].widget.attrs |= {"readonly": True, "autofocus": False}
    if form.is_valid():
        try:
            with transaction.atomic(), acting(user=user.username, comment="Took up an invitation"):
                links.spend(request.session)
                user = save_user(name=user.username, password=form.cleaned_data["password"])
        except HeadroomError as error:
            add_refusal(form, error)
        else:
            auth.login(request, user, BACKEND)
            messages.success(request, f"Welcome. From now on, log in as {user} with that password.")
            return redirect(settings.LOGIN_REDIRECT_URL)
    return render(request, "accounts/invitation.html", {"form": form, "invited": user})
