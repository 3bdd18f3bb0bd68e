from django.db import connection
from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from headroom.accounts.models import Token, User
from headroom.accounts.tokens import digest

# Every API request pays for this lookup, and the ORM takes several times as long to build it as the database to answer.
LOOKUP = (
    "SELECT t.id, t.role, t.node, u.id, u.username, u.role FROM accounts_token t"
    " JOIN accounts_user u ON u.id = t.user_id WHERE t.digest = %s AND u.is_active"
)


class BearerAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[User, Token]:
        with connection.cursor() as cursor:
            cursor.execute(LOOKUP, [digest(key)])
            rows = cursor.fetchall()
        if not rows:
            raise AuthenticationFailed("This token is unknown or revoked.")
        token = Token.from_db(connection.alias, ["id", "role", "node"], rows[0][:3])
        user = User.from_db(connection.alias, ["id", "username", "role"], rows[0][3:])
        token.user_id = user.pk
        token.user = user
        return user, token
