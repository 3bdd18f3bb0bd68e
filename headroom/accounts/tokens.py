"""Issues and recognizes API tokens."""

import secrets

from django.db import transaction
from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from headroom.accounts.models import Role, Token, User
from headroom.common.slurm import CLUSTER_NAME, CLUSTER_NAME_RULE
from headroom.common.tokens import PREFIX_LENGTH, digest, secret_of
from headroom.core.database.compiled import CompiledQuery
from headroom.core.errors import Invalid

RANKS: list[str] = [Role.VIEWER, Role.SUBMITTER, Role.OPERATOR]
_by_digest = CompiledQuery(
    Token.objects.filter(digest="digest", user__is_active=True)
    .select_related("user")
    .only("role", "node", "cluster", "user__username", "user__role")
)


def effective_role(token_role: str, user_role: str) -> str:
    """Return the token's role, limited to its user's. It is empty when the two have nothing in common."""
    if token_role == user_role or user_role == Role.OPERATOR:
        return token_role
    return "" if Role.AGENT in (token_role, user_role) else min(token_role, user_role, key=RANKS.index)


def issue_token(
    *, user: User, role: str, node: str = "", cluster: str = "", name: str = "", seed: bytes | None = None
) -> str:
    """Create a token and return its secret, which is not stored. It is made of `seed`, or of 32 random bytes."""
    secret = secret_of(seed or secrets.token_bytes(32))
    prefix = secret[:PREFIX_LENGTH]
    store_token(
        Token(user=user, name=name, prefix=prefix, digest=digest(secret), role=role, node=node, cluster=cluster)
    )
    return secret


@transaction.atomic
def store_token(token: Token) -> None:
    """Save a new token, or raise Invalid."""
    if token.cluster and (token.node or token.role != Role.AGENT):
        raise Invalid("Only an agent's token takes a cluster, in place of a node.", attr="cluster")
    if token.cluster and not CLUSTER_NAME.match(token.cluster):
        raise Invalid(CLUSTER_NAME_RULE, attr="cluster")
    if (token.role == Role.AGENT) != bool(token.node or token.cluster):
        raise Invalid("An agent's token needs a node or a cluster, and no other token takes one.", attr="node")
    for attr, value, longest in (("node", token.node, 253), ("name", token.name, 100)):
        if len(value) > longest or not value.isprintable():
            raise Invalid(f"A token's {attr} is at most {longest} printable characters.", attr=attr)
    token.cluster = token.cluster.lower()
    token.save()


class BearerAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[User, Token]:
        for token in _by_digest(digest(key)):
            return token.user, token
        raise AuthenticationFailed("This token is unknown or revoked.")
