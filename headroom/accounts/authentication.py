from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from headroom.accounts.models import Token, User
from headroom.accounts.tokens import digest
from headroom.database.direct import Lookup, loaded

TOKEN, USER = ["id", "role", "node"], ["id", "username", "role"]
_by_digest = Lookup(
    Token.objects.filter(digest="digest", user__is_active=True)
    .order_by()
    .values_list(*TOKEN, *(f"user__{name}" for name in USER))
)


class BearerAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[User, Token]:
        rows = _by_digest(digest(key))
        if not rows:
            raise AuthenticationFailed("This token is unknown or revoked.")
        token = loaded(Token, TOKEN, rows[0][:3])
        user = loaded(User, USER, rows[0][3:])
        token.user_id = user.pk
        token.user = user
        return user, token
