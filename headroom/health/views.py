from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from headroom.health.models import Pulse
from headroom.health.pulse import seen_at


@require_safe
@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok", "worker_seen_at": seen_at(Pulse.WORKER)})
