"""The pages about one's own account."""

import shlex
from typing import Any, cast

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth import views as auth_views
from django.contrib.messages.views import SuccessMessageMixin
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from headroom.accounts import first_operator
from headroom.accounts.access import Need
from headroom.accounts.forms import LoginForm, SetupForm, TokenForm
from headroom.accounts.guards import requires
from headroom.accounts.models import User
from headroom.accounts.tokens import issue_token, revoke_token
from headroom.errors import Invalid
from headroom.forms import add_refusal


class Login(auth_views.LoginView):
    template_name = "accounts/login.html"
    form_class = LoginForm

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(**context, unclaimed=not first_operator.anyone_can_log_in())


class PasswordChange(SuccessMessageMixin, auth_views.PasswordChangeView):
    template_name = "accounts/password.html"
    success_url = reverse_lazy("fleet")
    success_message = "Your password was changed."


@requires(Need.OPERATE)
def admin_login(request: HttpRequest) -> HttpResponse:
    """Stands in for the admin's login form, so that there is one way in and one limit on failures."""
    return redirect(Login(request=request, next_page="admin:index").get_success_url())


@never_cache
@sensitive_post_parameters()
def setup(request: HttpRequest, key: str) -> HttpResponse:
    if not first_operator.is_valid(key):
        return render(request, "accounts/setup_spent.html", status=404)
    form = SetupForm(request.POST or None)
    if form.is_valid():
        try:
            user = first_operator.create(name=form.cleaned_data["username"], password=form.cleaned_data["password"])
        except Invalid as error:
            add_refusal(form, error)
        else:
            auth.login(request, user, "django.contrib.auth.backends.ModelBackend")
            return redirect("fleet")
    return render(request, "accounts/setup.html", {"form": form})


@requires(Need.VIEW)
def tokens(request: HttpRequest) -> HttpResponse:
    user = cast(User, request.user)
    form, context = TokenForm(request.POST or None, user=user), {}
    if form.is_valid():
        try:
            secret = issue_token(user=user, **form.cleaned_data)
        except Invalid as error:
            add_refusal(form, error)
        else:
            context = {"secret": secret, "exports": _shell_lines(request, secret, form.cleaned_data.get("node"))}
            form = TokenForm(user=user)
    return render(request, "accounts/tokens.html", {"form": form, "tokens": user.tokens.order_by("-pk"), **context})


def _shell_lines(request: HttpRequest, secret: str, node: str | None) -> str:
    url = settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")
    lines = [f"export HEADROOM_URL={shlex.quote(url)}", f"export HEADROOM_TOKEN={secret}"]
    return "\n".join(lines + ([f"headroom agent --node {shlex.quote(node)}"] if node else []))


@requires(Need.VIEW)
@require_POST
def revoke(request: HttpRequest, token_id: int) -> HttpResponse:
    if not revoke_token(user=cast(User, request.user), token_id=token_id):
        raise Http404
    messages.success(request, "The token was revoked.")
    return redirect("tokens")
