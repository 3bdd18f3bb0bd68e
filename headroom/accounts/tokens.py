"""Issues and recognizes API tokens."""

import hashlib
import secrets

from headroom.accounts.models import Token, User


def digest(secret: str) -> str:
    # A token is 256 random bits, so a fast hash is as good as a slow one.
    return hashlib.sha256(secret.encode()).hexdigest()


def issue_token(*, user: User, role: str, node: str = "") -> str:
    """Returns the secret, which is not stored."""
    secret = f"hr_{secrets.token_urlsafe(32)}"
    Token.objects.create(user=user, digest=digest(secret), role=role, node=node)
    return secret
