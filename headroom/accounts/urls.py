from django.contrib.auth.views import LogoutView
from django.urls import path

from headroom.accounts import views
from headroom.accounts.terminal_login import approve_terminal

urlpatterns = [
    path("login/", views.Login.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("setup/<key>/", views.setup, name="setup"),
    path("account/password/", views.PasswordChange.as_view(), name="password_change"),
    path("account/tokens/", views.tokens, name="tokens"),
    path("account/tokens/<int:token_id>/revoke/", views.revoke, name="token_revoke"),
    path("account/terminal/", approve_terminal, name="approve_terminal"),
    path("admin/login/", views.admin_login),
]
