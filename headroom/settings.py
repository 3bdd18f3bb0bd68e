"""Every setting, read from the environment."""

from datetime import timedelta
from pathlib import Path

from headroom import admin_theme
from headroom import environment as env
from headroom.database import database

COLLECT_SECONDS = env.number("HEADROOM_COLLECT_SECONDS", 15, least=0.1)
PUBLIC_READ = env.switch("HEADROOM_PUBLIC_READ")
DEMO = env.switch("HEADROOM_DEMO")

# The demo has a folder, a database and a broker of its own, so that it can never touch real data.
DATA_DIR = env.data_folder(Path(env.text("HEADROOM_DATA_DIR", "~/.local/share/headroom")))
DATA_DIR = env.data_folder(DATA_DIR / "demo") if DEMO else DATA_DIR
DATABASE_URL = "" if DEMO else env.text("DATABASE_URL")
BROKER = "" if DEMO else env.text("CELERY_BROKER_URL")

SECRET_KEY = env.text("HEADROOM_SECRET_KEY") or env.stored_secret(DATA_DIR / "secret-key")
DEBUG = False
ALLOWED_HOSTS = ["*"]

INSTALLED_APPS = [
    "dashboard",
    "jobs",
    "policies",
    "nodes",
    "headroom.accounts",
    "headroom.health",
    "unfold",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "headroom.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "dashboard.shell.context",
            ]
        },
    }
]

DATABASES = {"default": database(DATABASE_URL, folder=DATA_DIR)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

AUTH_USER_MODEL = "accounts.User"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "fleet"
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"} for name in ("MinimumLength", "CommonPassword")
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
# By name and address together, so that one person's mistakes do not lock out everyone behind the same address.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = AXES_ENABLE_ADMIN = AXES_VERBOSE = False

UNFOLD = admin_theme.UNFOLD

USE_I18N = False
TIME_ZONE = "UTC"

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["headroom.accounts.authentication.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["headroom.accounts.access.RolePermission"],
    "DEFAULT_PARSER_CLASSES": ["headroom.api.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PAGINATION_CLASS": "headroom.api.paging.Pages",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "headroom.api.errors.handle",
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}

CELERY_BEAT_SCHEDULE = {
    "pulse": {"task": "headroom.health.tasks.pulse", "schedule": 2},
}
CELERY_BROKER_READ_URL = CELERY_BROKER_WRITE_URL = BROKER or "filesystem://localhost"
if not BROKER:
    CELERY_BROKER_TRANSPORT = "headroom.background.broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {"folder": DATA_DIR / "broker", "polling_interval": 0.1}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_REDIRECT_STDOUTS = False
# With a limit, a punctual task could sit in the broker behind tasks that wait for a thread.
CELERY_WORKER_PREFETCH_MULTIPLIER = 0

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"level": "ERROR"},
        "psycopg": {"level": "ERROR"},
    },
}
