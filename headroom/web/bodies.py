"""How large a request's body may be."""

import tempfile
from typing import Any

from django.core.handlers import wsgi

MIB = 2**20
LIMITS = {"/api/v1/import/": 64 * MIB, "/admin/": 65 * MIB, "/api/": 8 * MIB, "": MIB}
"""By the start of the path. The admin's leaves room for a form around the largest import."""


def limit_for(path: str) -> int:
    return next(limit for start, limit in LIMITS.items() if path.startswith(start))


def measure_chunked(environ: dict[str, Any]) -> None:
    """Gives a body of unstated length its length, up to just past the limit. Django would take it for empty."""
    limit = limit_for(wsgi.get_path_info(environ))
    body = tempfile.SpooledTemporaryFile(MIB)  # noqa: SIM115 (It lives as long as the request.)
    while body.tell() <= limit and (chunk := environ["wsgi.input"].read(MIB)):
        body.write(chunk)
    environ["CONTENT_LENGTH"], environ["wsgi.input"] = str(body.tell()), body
    body.seek(0)
