"""Spells API tokens, for the server and for `headroom login`, which makes its own."""

import base64
import hashlib

PREFIX_LENGTH = 8
"""This many of a secret's first characters are stored, so that people can recognize the token."""


def secret_of(seed: bytes) -> str:
    return f"hr_{base64.urlsafe_b64encode(seed).decode().rstrip('=')}"


def digest(secret: str) -> str:
    # A token is 256 random bits, so a fast hash is as good as a slow one.
    return hashlib.sha256(secret.encode()).hexdigest()


def confirmation_code(token_digest: str) -> str:
    """Return the six digits that a terminal shows, and that its user types into the page that approves the token."""
    return f"{int(digest(token_digest), 16) % 10**6:06}"
