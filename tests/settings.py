"""The product's settings, with a scratch data folder."""

import atexit
import os
import shutil
import tempfile

os.environ["HEADROOM_DATA_DIR"] = tempfile.mkdtemp(prefix="headroom-tests-")
os.environ["HEADROOM_SECRET_KEY"] = "only-for-tests"
atexit.register(shutil.rmtree, os.environ["HEADROOM_DATA_DIR"], ignore_errors=True)

from headroom.settings import *  # noqa: E402, F403
from headroom.settings import DATA_DIR, DATABASES  # noqa: E402

if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    # A file, as in production: threads share no in-memory database.
    DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / "test.sqlite3")}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Otherwise each test client would index every static file. A real server that a test starts still does.
WHITENOISE_AUTOREFRESH = True
