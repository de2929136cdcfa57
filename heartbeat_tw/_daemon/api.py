"""The HTTP routes."""

import json
from collections.abc import Callable, Generator, Iterator
from importlib.resources import files
from typing import Any

from heartbeat_tw._daemon import listing
from heartbeat_tw._daemon.access import Access
from heartbeat_tw._daemon.http import Refused, Request
from heartbeat_tw._daemon.metrics import Metrics
from heartbeat_tw._daemon.watch import KEEPALIVE, Watchers
from heartbeat_tw._registry.backend import Commit, Unavailable
from heartbeat_tw._registry.core import Registry
from heartbeat_tw._wire.record import LEFT, STATES, parseChange, toJSON
from heartbeat_tw._wire.values import BadInput, checkName, parseDuration, shown

_STATIC = {
    "": ("status.html", b"text/html; charset=utf-8"),
    "status.css": ("status.css", b"text/css; charset=utf-8"),
    "status.js": ("status.js", b"text/javascript; charset=utf-8"),
}
_POLICY = b"default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'"

Route = dict[bytes, Callable[..., None]]


class API:
    def __init__(self, registry: Registry, access: Access) -> None:
        self.watchers = Watchers(registry)
        self._registry = registry
        self._access = access
        self._metrics = Metrics(registry, self.watchers)
        # Read now, since file descriptors may have run out by the time that they are asked for.
        folder = files(__package__) / "static"
        self._files = {name: (folder / file).read_bytes() for name, (file, _) in _STATIC.items()}
        self._memberRoute: Route = {b"PUT": self._beat, b"DELETE": self._leave, b"GET": self._one}

    def handle(self, request: Request) -> None:
        segments = request.segments()
        route, names = self._route(request, segments)
        method = request.method
        handler = route.get(b"GET" if method == b"HEAD" else method)
        if handler is None:
            allowed = b", ".join(route)
            reason = f"{shown(method.decode())} is not allowed here; use {allowed.decode()}"
            raise Refused(405, reason, {b"Allow": allowed})
        handler(request, *names)

    def _route(self, request: Request, segments: list[str]) -> tuple[Route, list[str]]:
        match segments:
            case ["healthz"]:
                return {b"GET": self._health}, []
            case ["readyz"]:
                return {b"GET": self._readiness}, []
        if not self._access.allowsHost(request.getHeader(b"Host")):
            raise Refused(403, "with no token, the Host must be localhost or a loopback address")
        if len(segments) < 2 and (name := "".join(segments)) in _STATIC:
            return {b"GET": self._static}, [name]  # The page holds no data, and asks for the token.
        self._authorize(request)
        match segments:
            case ["v1", "services", service, id]:
                return self._memberRoute, [checkName("service", service), checkName("id", id)]
            case ["v1", "services", service]:
                return {b"GET": self._members}, [checkName("service", service)]
            case ["v1", "services"]:
                return {b"GET": self._services}, []
            case ["v1", "events"]:
                return {b"GET": self._events}, []
            case ["v1", "overview"]:
                return {b"GET": self._overview}, []
            case ["metrics"]:
                return {b"GET": self._metrics.serve}, []
        raise Refused(404, f"no such path: {shown(request.path.decode())}; see /v1/services")

    def _authorize(self, request: Request) -> None:
        if self._access.token:
            scheme, _, token = (request.getHeader(b"Authorization") or b"").partition(b" ")
            bearer = scheme.lower() == b"bearer"
            if not (bearer and self._access.accepts(token)):
                reason = "wrong token" if bearer else "send Authorization: Bearer TOKEN"
                raise Refused(401, reason, {b"WWW-Authenticate": b"Bearer"})

    def _beat(self, request: Request, service: str, id: str) -> None:
        fields: list[tuple[str, Any]] = request.query() if b"?" in request.uri else []
        if body := request.content.getvalue().strip():
            try:
                fields += json.loads(body).items()
            except (ValueError, RecursionError) as error:
                raise BadInput(f"the body is not JSON: {error}") from None
            except AttributeError:
                raise BadInput('the body must be a JSON object, such as {"ttl": 30}') from None
        member = self._registry.beat(service, id, parseChange(fields))
        commit = self._registry.backend.commitFor(service, id, member)
        self._acknowledge(request, commit, listing.memberText(member, 0))

    def _leave(self, request: Request, service: str, id: str) -> None:
        commit = self._registry.leave(service, id)
        self._acknowledge(request, commit, toJSON({"id": id, "state": LEFT}))

    def _acknowledge(self, request: Request, commit: Commit | None, text: str) -> None:
        if commit and not commit.done:
            commit.then(lambda: self._acknowledge(request, commit, text))
        elif commit and commit.error:
            request.unavailable(commit.error)
        else:
            request.respondJSON(text)

    def _checkReady(self) -> None:
        backend = self._registry.backend
        if not backend.ready:
            raise Unavailable(f"not ready: {backend.problem or 'the registry is being read'}")

    def _one(self, request: Request, service: str, id: str) -> None:
        self._checkReady()
        member = self._registry.backend.view.get(service, id)
        if member is None:
            raise Refused(404, f"no member {shown(id)} in {shown(service)}; a beat is a PUT")
        request.respondJSON(listing.memberText(member, listing.silence(self._registry, member)))

    def _members(self, request: Request, service: str) -> None:
        query = _parameters(request, "state", "limit", "after", "revision")
        states = [state.strip().lower() for state in query.get("state", "").split(",") if state]
        if unknown := set(states) - set(STATES):
            raise BadInput(f"state must be up, stale or down, not {shown(unknown.pop())}")
        limit = query.get("limit", str(listing.PAGE)).strip()
        if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= listing.MAX_PAGE):
            raise BadInput(f"limit must be from 1 to {listing.MAX_PAGE}, not {shown(limit)}")
        page = listing.page(self._registry, service, states or STATES, int(limit), query)
        self._inSlices(request, page)

    def _services(self, request: Request) -> None:
        self._inSlices(request, listing.services(self._registry))

    def _overview(self, request: Request) -> None:
        wanted = _parameters(request, "q").get("q", "")
        self._inSlices(request, listing.overview(self._registry, wanted))

    def _inSlices(self, request: Request, job: Generator[None, None, str]) -> None:
        def work() -> Iterator[None]:
            try:
                while not request.gone():
                    yield next(job)
            except StopIteration as done:
                request.respondJSON(done.value)

        self._checkReady()
        self._registry.cooperator.cooperate(work())

    def _events(self, request: Request) -> None:
        query = _parameters(request, "service", "revision", "keepalive")
        service = checkName("service", query["service"]) if "service" in query else None
        keepAlive = parseDuration("keepalive", query.get("keepalive", str(KEEPALIVE)), most=30)
        revision = (request.getHeader(b"Last-Event-ID") or b"").decode("latin-1")
        self._checkReady()
        self.watchers.serve(request, service, revision or query.get("revision"), keepAlive)

    def _static(self, request: Request, name: str) -> None:
        request.setHeader(b"Content-Security-Policy", _POLICY)
        request.respond(self._files[name], _STATIC[name][1])

    def _health(self, request: Request) -> None:
        request.respondJSON(toJSON({"status": "ok", "daemon": self._registry.log.name}))

    def _readiness(self, request: Request) -> None:
        self._checkReady()
        backend = self._registry.backend
        status = {"status": "ready", "outOfDate": backend.outOfDate, "problem": backend.problem}
        request.respondJSON(toJSON(status))


def _parameters(request: Request, *known: str) -> dict[str, str]:
    """A misspelt filter must not pass for no filter."""
    query = {key.strip().lower(): value for key, value in request.query()}
    if unknown := set(query) - set(known):
        raise BadInput(f"unknown parameter {shown(unknown.pop())}; expected {', '.join(known)}")
    return query
