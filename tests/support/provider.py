"""An OpenID Connect provider on loopback, which a test can make misbehave."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey

CLIENT = "headroom"
SECRET = "client-secret-1234"
LOGIN_PAGE = (
    '<link rel="icon" href="data:,"><form method="post"><label>Subject <input name="sub"></label><button>Authorize'
)


class Provider(ThreadingHTTPServer):
    """It checks the client's secret, the redirect address and PKCE. Only `/userinfo` tells a person's claims."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Endpoints)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = RSAKey.generate_key(2048, auto_kid=True)
        self.environment = {
            "HEADROOM_OIDC_ISSUER": self.url,
            "HEADROOM_OIDC_CLIENT_ID": CLIENT,
            "HEADROOM_OIDC_CLIENT_SECRET": SECRET,
        }
        self.browser = httpx.Client(trust_env=False)
        self.reset()

    def reset(self):
        self.people = {}
        self.codes = {}
        self.signing_key = self.key
        self.token_claims = {}  # These replace the ID token's claims, and None leaves one out.
        self.answers = {}  # This maps a path to a function that rewrites its answer.

    def add(self, subject, **claims):
        self.people[subject] = claims

    def authorize(self, address, **form):
        """Fills in the login page, and returns the address that it sends the browser back to. No `sub` cancels."""
        return self.browser.post(address, data=form).headers["Location"]

    def token(self, form, authorization):
        basic = f"Basic {base64.b64encode(f'{CLIENT}:{SECRET}'.encode()).decode()}"
        if authorization != basic and form.get("client_secret") != SECRET:
            return {"error": "invalid_client"}
        asked = self.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge.rstrip("="), form["redirect_uri"]):
            return {"error": "invalid_grant"}
        now = int(time.time())
        claims = {"iss": self.url, "sub": asked["sub"], "aud": CLIENT, "iat": now, "exp": now + 300}
        claims |= {"nonce": asked["nonce"]} | self.token_claims
        claims = {name: value for name, value in claims.items() if value is not None}
        signed = jwt.encode({"alg": "RS256", "kid": self.key.kid}, claims, self.signing_key)
        return {"access_token": asked["sub"], "token_type": "Bearer", "id_token": signed}


class Endpoints(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url
        match urlsplit(self.path).path:
            case "/.well-known/openid-configuration":
                endpoints = {f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token", "userinfo")}
                self.answer(endpoints | {"issuer": url, "jwks_uri": f"{url}/keys"})
            case "/keys":
                self.answer(KeySet([self.server.key]).as_dict(private=False))
            case "/userinfo":
                subject = self.headers["Authorization"].removeprefix("Bearer ")
                self.answer(self.server.people[subject] | {"sub": subject})
            case _:
                self.answer(LOGIN_PAGE)

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.path == "/token":
            self.answer(self.server.token(form, self.headers["Authorization"]))
            return
        asked = dict(parse_qsl(urlsplit(self.path).query))
        code = secrets.token_hex(8)
        self.server.codes[code] = asked | form
        outcome = {"code": code} if "sub" in form else {"error": "access_denied"}
        self.send_response(303)
        self.send_header("Location", f"{asked['redirect_uri']}?{urlencode(outcome | {'state': asked['state']})}")
        self.end_headers()

    def answer(self, body):
        body = self.server.answers.get(self.path, lambda same: same)(body)
        is_page = isinstance(body, str)
        self.send_response(200 if is_page or "error" not in body else 400)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.end_headers()
        self.wfile.write((body if is_page else json.dumps(body)).encode())

    def log_message(self, *details):
        pass


@contextmanager
def providing():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=[0.05]).start()
        try:
            yield provider
        finally:
            provider.shutdown()
            provider.browser.close()
