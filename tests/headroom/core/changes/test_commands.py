from contextlib import nullcontext

from click.testing import CliRunner
from django.core.management import call_command

from headroom.cli import SERVER, accounts, invitations, main
from tests.support.change_guard import every_change_logged

CHANGING = ["user ann --group a", "token ann --role viewer", "token ann --revoke", "user ann --role viewer"]
CHANGING += ["invite --dry-run", "invite", "invite --withdraw"]
OTHERS = {"serve", "web", "worker", "beat", "audit", "backup", "restore", "move", "migrate", "manifests", "manage"}


def test_every_command_that_changes_something_names_its_account(log, monkeypatch):
    assert SERVER.keys() == OTHERS | {line.split()[0] for line in CHANGING}
    monkeypatch.setenv("SUDO_USER", "olga")
    for module in (accounts, invitations):
        monkeypatch.setattr(module, "django_context", nullcontext)
    for line in CHANGING:
        with every_change_logged():
            assert CliRunner().invoke(main, line, "bob", catch_exceptions=False).exit_code == 0
    call_command("createsuperuser", "--no-input", "--username=boss", "--email=boss@example.org", verbosity=0)
    assert [f"{each['kind']} {each['name']} {each['action']}" for each in log(user="olga", via="command")][::-1] == [
        "group a added",
        "user ann added",
        "token ann added",
        "token ann deleted",
        "user ann changed",
        "user bob added",
        "user bob changed",
        "user boss added",
    ]
