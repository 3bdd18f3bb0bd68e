from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from headroom.accounts.models import Token, User
from headroom.accounts.tokens import digest


class BearerAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[User, Token]:
        try:
            token = Token.objects.select_related("user").get(digest=digest(key), user__is_active=True)
        except Token.DoesNotExist:
            raise AuthenticationFailed("This token is unknown or revoked.") from None
        return token.user, token
