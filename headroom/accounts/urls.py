from django.contrib.auth.views import LogoutView
from django.urls import path

from headroom.accounts import views
from headroom.accounts.invitations.views import invitation
from headroom.accounts.sso import views as sso
from headroom.accounts.terminal_login import approve_terminal

urlpatterns = [
    path("login/", views.Login.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("setup/<key>/", views.setup, name="setup"),
    path("invitation/", invitation, name="invitation"),
    path("sso/start/", sso.start, name="sso_start"),
    path("sso/callback/", sso.callback, name="sso_callback"),
    path("sso/waiting/", sso.waiting, name="sso_waiting"),
    path("sso/confirm/", sso.confirm_link, name="sso_confirm"),
    path("account/sso/", sso.account, name="sso_account"),
    path("account/password/", views.PasswordChange.as_view(), name="password_change"),
    path("account/tokens/", views.tokens, name="tokens"),
    path("account/tokens/<int:token_id>/revoke/", views.revoke, name="token_revoke"),
    path("account/terminal/", approve_terminal, name="approve_terminal"),
    path("admin/login/", views.admin_login),
]
