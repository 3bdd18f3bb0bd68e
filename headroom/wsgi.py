import os

from django.core.wsgi import get_wsgi_application
from django.urls import reverse

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "headroom.settings")
application = get_wsgi_application()

from headroom.health.pulse import start_web_pulse  # noqa: E402

reverse("healthz")  # Imports every view now, rather than during the first request.
start_web_pulse()
