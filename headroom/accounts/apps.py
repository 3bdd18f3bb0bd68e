from django.apps import AppConfig


class AccountsConfig(AppConfig):
    name = "headroom.accounts"

    def ready(self) -> None:
        from headroom.accounts.changes import track_accounts

        track_accounts()
