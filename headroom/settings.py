"""Reads every setting from the environment."""

import re
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import django

from dashboard import admin_theme
from headroom.accounts.sso.config import read_provider
from headroom.core import environment as env
from headroom.core.database import database
from headroom.core.web.hosts import frame_origin, host_of, origin, own_names, site_url
from integrations import registry

COLLECT_SECONDS = env.number("HEADROOM_COLLECT_SECONDS", 15, least=0.1)
SCRAPE_SECONDS = env.number("HEADROOM_SCRAPE_SECONDS", min(10, max(1.5, COLLECT_SECONDS / 2)), least=0.1, most=60)
# Seconds that history is kept, by the seconds that a row of it spans.
HISTORY_KEEP = {
    0: env.number("HEADROOM_KEEP_SAMPLES_HOURS", 6, most=10**5) * 3600,
    300: env.number("HEADROOM_KEEP_5MIN_DAYS", 3, most=10**4) * 86400,
    3600: env.number("HEADROOM_KEEP_HOURLY_DAYS", 35, most=10**4) * 86400,
    86400: env.number("HEADROOM_KEEP_DAILY_DAYS", 730, least=1, most=10**4) * 86400,
}
JOBS_KEEP = env.number("HEADROOM_KEEP_JOBS_DAYS", 90, least=1, most=10**4) * 86400
CHANGES_KEEP = env.number("HEADROOM_KEEP_CHANGES_DAYS", 730, least=1, most=10**4) * 86400
SITE_TIME_ZONE = env.time_zone("HEADROOM_TIME_ZONE")
CARD_IN_USE_MEMORY = int(env.number("HEADROOM_CARD_IN_USE_GIB", 2, most=10**4) * 2**30)
PUBLIC_READ = env.switch("HEADROOM_PUBLIC_READ")
DEMO = env.switch("HEADROOM_DEMO")
MAIL_URL = "" if DEMO else env.mail_url("HEADROOM_MAIL_URL")
BATCH_SECONDS = env.number("HEADROOM_BATCH_SECONDS", 4, most=60)
REQUESTS_PER_SECOND = env.number("HEADROOM_REQUESTS_PER_SECOND", 1000)

INTEGRATIONS = registry.read_settings(collect_seconds=COLLECT_SECONDS, demo=DEMO)

# The demo has a folder, a database and a broker of its own, so that it can never touch real data.
DATA_DIR = env.data_folder(Path(env.text("HEADROOM_DATA_DIR", "~/.local/share/headroom")))
DATA_DIR = env.data_folder(DATA_DIR / "demo") if DEMO else DATA_DIR
DATABASE_URL = "" if DEMO else env.url("DATABASE_URL", "postgres", "postgresql", "sqlite")
BROKER = "" if DEMO else env.url("CELERY_BROKER_URL", "redis", "rediss", "redis+socket", "amqp", "amqps", "pyamqp")

SECRET_KEY_FILE = DATA_DIR / "secret-key"
SECRET_KEY = env.text("HEADROOM_SECRET_KEY") or env.stored_secret(SECRET_KEY_FILE)
DEBUG = False

PUBLIC_URL = site_url(url, setting="HEADROOM_PUBLIC_URL") if (url := env.text("HEADROOM_PUBLIC_URL")) else ""
BASE_PATH = urlsplit(PUBLIC_URL).path
FORCE_SCRIPT_NAME = BASE_PATH or None
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL.removesuffix(BASE_PATH)] if PUBLIC_URL else []
ALLOWED_HOSTS = [
    *own_names(env.text("HEADROOM_LISTEN_HOST")),
    *map(host_of, CSRF_TRUSTED_ORIGINS + env.words("HEADROOM_ALLOWED_HOSTS")),
]
# Headroom speaks plain HTTP, so an https address means that a proxy stands in front.
BEHIND_PROXY = PUBLIC_URL.startswith("https:")
if BEHIND_PROXY:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_SSL_HOST = urlsplit(PUBLIC_URL).netloc
    SECURE_REDIRECT_EXEMPT = ["^" + re.escape(f"{BASE_PATH}/healthz".lstrip("/")) + "$"]
    # HSTS binds a whole host, and one that Headroom has only a path of is somebody else's.
    SECURE_HSTS_SECONDS = 0 if BASE_PATH else 365 * 86400
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
# Browsers share cookies among ports, so the demo beside a real server must not log its users out.
# Under a path, they also send the cookies of an application at the host's root, which must not pass for Headroom's.
SESSION_COOKIE_NAME = ("headroom_demo_session" if DEMO else "headroom_session") + BASE_PATH.replace("/", "_")
CSRF_COOKIE_NAME = "csrftoken" + BASE_PATH.replace("/", "_")

CORS_ALLOW_ALL_ORIGINS = env.words("HEADROOM_CORS_ORIGINS") == ["*"]
CORS_ALLOWED_ORIGINS = [
    origin(url, setting="HEADROOM_CORS_ORIGINS")
    for url in ([] if CORS_ALLOW_ALL_ORIGINS else env.words("HEADROOM_CORS_ORIGINS"))
]
CORS_URLS_REGEX = r"^/(api/(v1|schema)/|metrics$|healthz$)"
CORS_ALLOW_HEADERS = ["authorization", "content-type", "idempotency-key"]
FRAME_ORIGINS = [frame_origin(url) for url in env.words("HEADROOM_FRAME_ORIGINS")]

DATA_UPLOAD_MAX_MEMORY_SIZE = None  # headroom.core.web.bodies has a limit for each path.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 20_000

INSTALLED_APPS = [
    "dashboard",
    "integrations",
    *registry.APPS,
    "jobs",
    "policies",
    "nodes",
    "headroom.accounts",
    "headroom.core.changes",
    "headroom.core.forms",
    "headroom.core.health",
    "unfold",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
]
MIDDLEWARE = [
    "headroom.core.web.middleware.content_security_policy",
    "headroom.core.web.base_path.keep_to_base_path",
    *(["corsheaders.middleware.CorsMiddleware"] if env.words("HEADROOM_CORS_ORIGINS") else []),
    "django.middleware.security.SecurityMiddleware",
    "headroom.core.web.static.serve_static_files",
    "headroom.core.web.middleware.reject_bad_requests",
    "headroom.core.web.middleware.limit_rate",
    "headroom.accounts.installation.name_installation",
    "headroom.core.changes.authors.note_author",
    "headroom.core.web.middleware.call_api_directly",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "headroom.core.forms.drafts.FormDraftMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "axes.middleware.AxesMiddleware",
    "headroom.core.forms.repeats.SubmitOnceMiddleware",
    "headroom.core.web.middleware.DomainErrorMiddleware",
]
ROOT_URLCONF = "headroom.urls"
WSGI_APPLICATION = "headroom.wsgi.application"
# A checkout has templates/ and static/ beside the packages. The wheel carries them inside this package.
PACKAGE_DIR = Path(__file__).parent
ASSETS_DIR = PACKAGE_DIR if (PACKAGE_DIR / "templates").is_dir() else PACKAGE_DIR.parent
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIR / "templates", Path(django.__path__[0]) / "forms" / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "dashboard.context_processors.context",
            ]
        },
    }
]

DATABASES = {"default": database(DATABASE_URL, folder=DATA_DIR)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

OIDC = None if DEMO else read_provider()
AUTH_USER_MODEL = "accounts.User"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "fleet"
CSRF_FAILURE_VIEW = "headroom.core.forms.drafts.csrf_failure"
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"} for name in ("MinimumLength", "CommonPassword")
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
# By name and address together, so that one person's mistakes do not lock out everyone behind the same address.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_USERNAME_CALLABLE = "headroom.accounts.users.login_name"
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = AXES_ENABLE_ADMIN = AXES_VERBOSE = False

UNFOLD = admin_theme.UNFOLD

USE_I18N = False
TIME_ZONE = "UTC"

STATIC_URL = f"{BASE_PATH}/static/"
STATIC_ROOT = DATA_DIR / "static"
STATICFILES_DIRS = [ASSETS_DIR / "static"]
STORAGES = {"staticfiles": {"BACKEND": "headroom.core.web.static.StaticStorage"}}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["headroom.accounts.tokens.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["headroom.accounts.access.RolePermission"],
    "DEFAULT_PARSER_CLASSES": ["headroom.core.rest.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PAGINATION_CLASS": "headroom.core.rest.paging.KeysetPagination",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "headroom.core.rest.errors.handle",
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Headroom",
    "VERSION": "1",
    "DESCRIPTION": (
        "What is left on every node, what a job may ask for, and its admission. "
        "Bare amounts are cores, GiB and cards. Times are ISO 8601, and spans are seconds."
    ),
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_NAME_OVERRIDES": {"TierEnum": "policies.rules.scope.TIERS"},
    "POSTPROCESSING_HOOKS": [
        "drf_spectacular.hooks.postprocess_schema_enums",
        "headroom.api.schema.add_examples",
        "headroom.api.schema.bare_replies",
        "headroom.api.schema.drop_unused",
        "headroom.api.schema.add_errors",
    ],
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVERS": [{"url": BASE_PATH}] if BASE_PATH else [],
    "SERVE_AUTHENTICATION": [],
    "SERVE_INCLUDE_SCHEMA": False,
}

CELERY_IMPORTS = [
    "jobs.metering.tasks",
    "jobs.replays.tasks",
    *(each.tasks for each in registry.INTEGRATIONS if each.tasks),
]
CELERY_BEAT_SCHEDULE = {
    "tick": {"task": "jobs.tasks.tick", "schedule": 1},
    "collect": {"task": "jobs.metering.tasks.start_round", "schedule": COLLECT_SECONDS},
    "totals": {"task": "jobs.metering.tasks.record_totals", "schedule": min(60, max(5, 2 * COLLECT_SECONDS))},
    "history": {"task": "jobs.metering.tasks.tidy_history", "schedule": 60},
    "usage": {"task": "jobs.metering.tasks.settle_jobs", "schedule": 30},
    "replays": {"task": "jobs.replays.tasks.run_waiting", "schedule": 1},
    "find notices": {"task": "dashboard.tasks.find_notices", "schedule": 10},
    "send notices": {"task": "dashboard.tasks.send_notices", "schedule": 5},
    "future readings": {"task": "jobs.metering.tasks.rewind_future_readings", "schedule": 20},
    "logins": {"task": "headroom.health.tasks.delete_expired_logins", "schedule": 600},
    "changes": {"task": "headroom.changes.tasks.delete_old_changes", "schedule": 3600},
    "worker liveness": {"task": "headroom.health.tasks.pulse", "schedule": 2},
    **registry.beat_schedule(INTEGRATIONS),
}
if MAIL_URL:
    CELERY_BEAT_SCHEDULE["send mail"] = {"task": "dashboard.tasks.send_mail", "schedule": 5}
if DEMO:
    CELERY_BEAT_SCHEDULE["demo"] = {"task": "dashboard.tasks.advance_demo", "schedule": 5}
CELERY_BROKER_READ_URL = CELERY_BROKER_WRITE_URL = BROKER or "filesystem://localhost"
if not BROKER:
    CELERY_BROKER_TRANSPORT = "headroom.core.worker.broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {"folder": DATA_DIR / "broker", "polling_interval": 0.1}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_REDIRECT_STDOUTS = False
# With a limit, a time-critical task could sit in the broker behind tasks that wait for a thread.
CELERY_WORKER_PREFETCH_MULTIPLIER = 0

LOG_LEVEL = env.choice("HEADROOM_LOG_LEVEL", "warning", ["debug", "info", "warning", "error"]).upper()
OWN_PACKAGES = ["headroom", "dashboard", "integrations", "jobs", "policies", "nodes"]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "filters": {"outages": {"()": "headroom.core.health.outages.OutageFilter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"level": "ERROR", "filters": ["outages"]},
        # These two may quote the URL of a notice's destination, which holds its secrets.
        "apprise": {"propagate": False},
        "urllib3": {"propagate": False},
        "psycopg": {"level": "ERROR"},
        **{package: {"level": LOG_LEVEL} for package in OWN_PACKAGES},
    },
}
