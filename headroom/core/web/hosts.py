"""Lists the names by which browsers may reach Headroom. Refusing others stops a hostile website posing as it."""

import re
import socket
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

LOOPBACK = [".localhost", "127.0.0.1", "[::1]"]
PATH = re.compile(r"(/(?!\.+(/|$))[\w.~-]+)*", re.ASCII)


def own_names(listen_host: str) -> list[str]:
    """Return loopback, and this machine's names and addresses if the server listens beyond loopback."""
    if listen_host in ("", "localhost", "127.0.0.1", "::1"):
        return LOOPBACK
    import psutil

    addresses = [
        address.address.partition("%")[0]
        for interface in psutil.net_if_addrs().values()
        for address in interface
        if address.family in (socket.AF_INET, socket.AF_INET6)
    ]
    name = socket.gethostname()
    names = [listen_host, name, name.partition(".")[0], f"{name}.local", socket.getfqdn(), *addresses]
    return LOOPBACK + [f"[{host}]" if ":" in host else host for host in names]


def origin(url: str, *, setting: str) -> str:
    """Return the URL's origin, refusing a URL that is more than a scheme, a host and perhaps a port."""
    try:
        parts = urlsplit(url.lower())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and parts.path in ("", "/"):
            return f"{parts.scheme}://{parts.netloc}"
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{setting} takes an address like https://name.example.org, not {url!r}.")


def frame_origin(url: str) -> str:
    """Return an origin that can stand in a Content-Security-Policy. Its host may begin with `*.` for any subdomain."""
    found = origin(url, setting="HEADROOM_FRAME_ORIGINS")
    if not re.fullmatch(r"https?://(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*(:\d+)?", found):
        raise ImproperlyConfigured(f"HEADROOM_FRAME_ORIGINS takes host names in ASCII, or IPv4 addresses, not {url!r}.")
    return found


def site_url(url: str, *, setting: str) -> str:
    """Return an origin and perhaps a plain path, without a slash at its end. Only the path keeps its letter case."""
    scheme, _, rest = url.partition("://")
    host, slash, path = rest.partition("/")
    path = (slash + path).rstrip("/")
    if not PATH.fullmatch(path):
        raise ImproperlyConfigured(f"The path in {setting} may hold only letters, digits and - _ . ~ /, not {path!r}.")
    return origin(f"{scheme}://{host}" if rest else url, setting=setting) + path


def host_of(name: str) -> str:
    """Return the host in a name, a name with a port, or a URL."""
    host = name.rpartition("://")[2].partition("/")[0]
    return host if host.endswith("]") else host.rsplit(":", 1)[0]
