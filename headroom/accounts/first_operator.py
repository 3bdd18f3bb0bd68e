"""Makes and checks the one-time link that creates the first operator."""

from django.core import signing
from django.db import transaction
from django.db.models import Max, Q
from django.urls import reverse

from headroom.accounts.models import Role, User
from headroom.accounts.users import HAS_PASSWORD, save_user, with_login
from headroom.core.changes.authors import acting

VALID_SECONDS = 7 * 86400
SPENDS_THE_LINK = HAS_PASSWORD | Q(role=Role.OPERATOR)
"""A user who comes in by single sign-on before there is an operator leaves the link as it is."""


def setup_path() -> str | None:
    """Return the link's path, or None once somebody can log in."""
    return None if anyone_can_log_in() else reverse("setup", args=[_signer().sign("operator")])


def is_valid(key: str) -> bool:
    try:
        _signer().unsign(key, max_age=VALID_SECONDS)
    except signing.BadSignature:
        return False
    return not anyone_can_log_in()


@transaction.atomic
def create(*, name: str, password: str) -> User:
    """Create the first operator, or promote the user of that name if there is one, even a deactivated one."""
    with acting(user=User.spelling(name)):
        if known := User.named(name):
            known.is_active = True
            known.save()
        return save_user(name=name, role=Role.OPERATOR, password=password)


def anyone_can_log_in() -> bool:
    return with_login().filter(SPENDS_THE_LINK).exists()


def _signer() -> signing.TimestampSigner:
    # Using the link logs in, which changes the salt: it stays spent even if that operator is later deactivated.
    last_login = User.objects.filter(SPENDS_THE_LINK).aggregate(last=Max("last_login"))["last"]
    return signing.TimestampSigner(salt=f"first operator {last_login}", sep=".")
