"""Serves the pages for logging in and for one's own password and tokens."""

import secrets
import shlex
from typing import Any, cast

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth import views as auth_views
from django.contrib.messages.views import SuccessMessageMixin
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse_lazy
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from headroom.accounts import first_operator
from headroom.accounts.access import AccessLevel, requires
from headroom.accounts.forms import LoginForm, SetupForm, TokenForm
from headroom.accounts.models import Role, Token, User
from headroom.accounts.tokens import issue_token
from headroom.accounts.users import BACKEND
from headroom.common.tokens import digest, secret_of
from headroom.core.errors import Invalid
from headroom.core.forms import add_refusal
from headroom.core.forms.drafts import FIELD, FormDraft, form_for
from headroom.core.forms.repeats import RECENT, earlier_outcome, form_secret, keep_outcome

EXPIRED_NOTICE = "Nothing was done, because your login or the page had expired. Look the form over, and send it again."


# The CSRF check of Django's own `dispatch` still guards every attempt to log in.
@method_decorator([csrf_exempt, never_cache], name="dispatch")
class Login(auth_views.LoginView):
    """The login page, which also takes in a form whose login or CSRF token had expired and leads back to it."""

    template_name = "accounts/login.html"
    form_class = LoginForm

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        self.draft = FormDraft.from_request(request)
        if request.method != "POST" or FIELD not in request.GET:
            return super().dispatch(request, *args, **kwargs)
        if request.user.is_authenticated:
            return self._back_to_form(redirect(self.get_success_url()))
        return self.render_to_response(self.get_context_data(form=self.form_class(request), expired=True))

    def form_valid(self, form: Any) -> HttpResponse:
        return self._back_to_form(super().form_valid(form))

    def _back_to_form(self, response: HttpResponse) -> HttpResponse:
        if self.draft:
            self.draft.save_in_session(self.request, EXPIRED_NOTICE)
        return response

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        unclaimed = not first_operator.anyone_can_log_in()
        return super().get_context_data(**context, unclaimed=unclaimed, draft=self.draft)


class PasswordChange(SuccessMessageMixin, auth_views.PasswordChangeView):
    template_name = "accounts/password.html"
    success_url = reverse_lazy("fleet")
    success_message = "Your password was changed."


@requires(AccessLevel.OPERATE)
def admin_login(request: HttpRequest) -> HttpResponse:
    """Replace the admin's login form, so that there is one way in and one limit on failures."""
    return redirect(Login(request=request, next_page="admin:index").get_success_url())


@never_cache
@sensitive_post_parameters()
def setup(request: HttpRequest, key: str) -> HttpResponse:
    if not first_operator.is_valid(key):
        if request.POST and first_operator.anyone_can_log_in():  # This is the second click of a double click.
            messages.info(request, "The first operator has been created. Log in to go on.")
            return redirect("login")
        return render(request, "accounts/setup_spent.html", status=404)
    form = SetupForm(request.POST or None)
    if form.is_valid():
        try:
            user = first_operator.create(name=form.cleaned_data["username"], password=form.cleaned_data["password"])
        except Invalid as error:
            add_refusal(form, error)
        else:
            auth.login(request, user, BACKEND)
            return redirect("fleet")
    return render(request, "accounts/setup.html", {"form": form})


@requires(AccessLevel.VIEW)
def tokens(request: HttpRequest) -> HttpResponse:
    user = cast(User, request.user)
    form = form_for(request, TokenForm, user=user)
    context = {}
    nonce = earlier_outcome(request) or _create_token(request, form)
    if nonce:
        # The browser shows the answer to the second click of a double click, so that one has to hold the secret too.
        secret = secret_of(form_secret(request, nonce))
        token = user.tokens.filter(digest=digest(secret)).first()
        if token is None or timezone.now() - token.created_at > RECENT:
            fate = "Its secret cannot be shown again." if token else "It has been revoked since."
            messages.info(request, f"This form had already created its token, so it made no other. {fate}")
            return redirect("tokens")
        context = {"secret": secret, "exports": _shell_lines(request, secret, token)}
        form = TokenForm(user=user)
    return render(request, "accounts/tokens.html", {"form": form, "tokens": user.tokens.order_by("-pk"), **context})


def _create_token(request: HttpRequest, form: TokenForm) -> str | None:
    """Create the token and return the nonce behind its secret, or None if the form is unbound or invalid."""
    if not form.is_valid():
        return None
    nonce = secrets.token_urlsafe(32)
    try:
        issue_token(user=cast(User, request.user), seed=form_secret(request, nonce), **form.cleaned_data)
    except Invalid as error:
        add_refusal(form, error)
        return None
    keep_outcome(request, nonce)
    return nonce


def _shell_lines(request: HttpRequest, secret: str, token: Token) -> str:
    url = settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")
    lines = [f"export HEADROOM_URL={shlex.quote(url)}", f"export HEADROOM_TOKEN={secret}"]
    if token.role == Role.AGENT:
        lines.append("headroom agent --slurm" if token.cluster else f"headroom agent --node {shlex.quote(token.node)}")
    return "\n".join(lines)


@requires(AccessLevel.VIEW)
@require_POST
def revoke(request: HttpRequest, token_id: int) -> HttpResponse:
    if cast(User, request.user).tokens.filter(pk=token_id).delete()[0]:
        messages.success(request, "The token was revoked.")
    elif Token.objects.filter(pk=token_id).exists():
        raise Http404
    else:
        messages.info(request, "That token had already been revoked.")
    return redirect("tokens")
