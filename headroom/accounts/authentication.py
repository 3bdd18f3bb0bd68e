from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from headroom.accounts.models import Token, User
from headroom.common.tokens import digest
from headroom.core.database.compiled import CompiledQuery

_by_digest = CompiledQuery(
    Token.objects.filter(digest="digest", user__is_active=True)
    .select_related("user")
    .only("role", "node", "cluster", "user__username", "user__role")
)


class BearerAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[User, Token]:
        for token in _by_digest(digest(key)):
            return token.user, token
        raise AuthenticationFailed("This token is unknown or revoked.")
