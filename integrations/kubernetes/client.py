"""Lists a cluster's objects through the official client, which is imported only once a cluster is read."""

import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from headroom.common.samples import CollectionError
from integrations.imports.contents import ImportContents
from integrations.kubernetes.cluster_inventory import ClusterInventory
from integrations.kubernetes.namespace_limits import KINDS
from integrations.kubernetes.objects import KubernetesObject, ParseError, loads
from integrations.kubernetes.settings import ClusterAccess

CONNECT_SECONDS = 10
MAX_PAGE_BYTES = 128 * 2**20
MAX_RETRIES = 10
"""One list is retried this often. Kubernetes' own client gives up after as many."""

_reading = threading.Lock()


@dataclass(frozen=True)
class ClusterListing:
    server: str
    contents: ImportContents
    problems: list[str]
    limits_read: bool


@dataclass(frozen=True)
class ApiServerReply:
    status: int
    retry_after: str | None
    body: bytes


def read(access: ClusterAccess) -> ClusterListing:
    """List the cluster, or raise a CollectionError that names no address, within `access.timeout` seconds.

    A credential plugin or a name lookup cannot be interrupted, so the reading has a thread that can be left behind.
    No other starts until that one has ended.
    """
    if not _reading.acquire(blocking=False):
        raise CollectionError("An earlier reading of the cluster has still not ended.")
    outcome: Future[ClusterListing] = Future()

    def work() -> None:
        try:
            try:
                listing = _list_all(access, time.monotonic() + access.timeout)
            finally:
                _reading.release()
            outcome.set_result(listing)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="kubernetes", daemon=True).start()
    try:
        return outcome.result(access.timeout)
    except TimeoutError:
        raise CollectionError(f"The cluster was not read within {access.timeout:g} s.") from None


def _list_all(access: ClusterAccess, deadline: float) -> ClusterListing:
    from kubernetes.client import ApiClient, ApiException
    from urllib3.exceptions import HTTPError

    configuration = _configuration(access)
    cluster = ClusterInventory()
    problems = []
    try:
        with ApiClient(configuration) as client:
            for node in _items(client, "nodes", {"limit": access.page_size}, deadline):
                cluster.add_node(node)
            for pod in _items(client, "pods", {"limit": access.page_size}, deadline):
                try:
                    cluster.add_pod(pod)
                except ParseError as error:  # Anybody may write a pod, and must not stop the mirror with it.
                    problems.append(f"The pod {pod['metadata'].text('name')} is not counted: {error}")
            unread = _add_limits(cluster, client, access, deadline)
        contents = cluster.contents()
    except TimeoutError:
        raise
    except (ApiException, HTTPError, OSError) as error:
        # The client turns a failed handshake into an ApiException.
        if isinstance(error, ApiException | ssl.SSLError):
            raise CollectionError("TLS with the API server failed. Check its certificate authority.") from None
        raise CollectionError("The API server cannot be reached, or broke off its reply.") from None
    except (ValueError, RecursionError):
        raise CollectionError("The reply is not a list of Kubernetes objects.") from None
    return ClusterListing(configuration.host, contents, [*unread, *problems, *cluster.caveats.values()], not unread)


def _add_limits(cluster: ClusterInventory, client: Any, access: ClusterAccess, deadline: float) -> list[str]:
    """Add all the namespaces' limits, or else none and say why. The role of an older Headroom may not list them."""
    query = {"limit": access.page_size}
    try:
        cluster.limits = [
            (kind, item) for kind, path in KINDS.items() for item in _items(client, path, query, deadline)
        ]
    except (CollectionError, ValueError) as error:
        cause = error if isinstance(error, CollectionError) else "The reply is not a list of them."
        return [f"The namespaces' limits are not read, and stay as they were. {cause}"]
    return []


def _configuration(access: ClusterAccess) -> Any:
    """Return the client's configuration. It is made anew for each reading, to pick up rotated credentials."""
    from kubernetes import client, config

    # The client's own default is localhost. Without retries it follows no redirect either.
    configuration = client.Configuration(host="", retries=False)
    try:
        if access.kubeconfig:
            config.load_kube_config(access.kubeconfig, access.context or None, configuration, persist_config=False)
        else:
            config.load_incluster_config(configuration)
    except Exception:  # A malformed file fails in many ways, and the message may quote its credentials.
        if access.kubeconfig:
            raise CollectionError("The kubeconfig is missing or malformed, or lacks the context or a file.") from None
        raise CollectionError("Headroom is not running in a pod with a service account.") from None
    if not configuration.host.startswith(("https://", "http://")):
        raise CollectionError("The kubeconfig names no server.")
    return configuration


def _items(client: Any, resource: str, query: dict[str, Any], deadline: float) -> Iterator[KubernetesObject]:
    """Yield each object once, waiting when the server is busy and going on when the list's snapshot has expired."""
    seen: set[tuple[str, str]] = set()
    token = ""
    retries = 0
    while True:
        reply = _get(client, resource, query | ({"continue": token} if token else {}), deadline)
        if reply.status != HTTPStatus.OK:
            retries += 1
            expired = reply.status == HTTPStatus.GONE and token
            pause = 0 if expired else _retry_delay(reply)
            if retries > MAX_RETRIES or pause is None or pause >= _seconds_left(deadline):
                raise _refusal(resource, reply.status)
            time.sleep(pause)
            token = _fresh_token(reply) if expired else token
            continue
        page = KubernetesObject(loads(reply.body))
        if page.text("kind").lower() != f"{resource[:-1]}list":
            raise ParseError((), "Anything else must not pass for an empty cluster.")
        for item in page.each("items"):
            key = item["metadata"].text("namespace"), item["metadata"].text("name")
            if key not in seen:
                seen.add(key)
                yield item
        if not (token := page["metadata"].text("continue")):
            return


def _retry_delay(reply: ApiServerReply) -> float | None:
    """Return the seconds to wait before asking again, or None if the reply does not invite that."""
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    busy = reply.status == HTTPStatus.TOO_MANY_REQUESTS
    if not (busy or (reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR and reply.retry_after)):
        return None
    try:
        return Retry().parse_retry_after(reply.retry_after or "")
    except InvalidHeader:
        return 1


def _fresh_token(reply: ApiServerReply) -> str:
    """Return the token with which an expired list goes on in a newer snapshot. Without one it starts again."""
    try:
        return KubernetesObject(loads(reply.body))["metadata"].text("continue")
    except ValueError:
        return ""


def _refusal(resource: str, status: int) -> CollectionError:
    advice = {
        401: "The credentials are not accepted.",
        403: "Apply `headroom manifests rbac`.",
        429: "The API server stayed too busy.",
    }
    return CollectionError(f"Listing {resource} got HTTP {status}. {advice.get(status, '')}".strip())


def _get(client: Any, resource: str, query: dict[str, Any], deadline: float) -> ApiServerReply:
    """Request one page. This bypasses CoreV1Api, since merely importing its models takes about 100 MB."""
    request = client.param_serialize(
        "GET",
        f"/api/v1/{resource}",
        query_params=list(query.items()),
        header_params={"Accept": "application/json", "Accept-Encoding": "gzip"},
        auth_settings=["BearerToken"],
    )
    reply = client.call_api(*request, _request_timeout=(CONNECT_SECONDS, _seconds_left(deadline) + 1)).response
    try:
        body = bytearray()
        while _seconds_left(deadline) and (chunk := reply.read1(2**20, decode_content=True)):
            body += chunk
            if len(body) > MAX_PAGE_BYTES:
                raise CollectionError(f"A page of {resource} is too large. Lower HEADROOM_KUBERNETES_PAGE.")
        reply.release_conn()
        return ApiServerReply(reply.status, reply.headers.get("Retry-After"), bytes(body))
    finally:
        reply.close()


def _seconds_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left
