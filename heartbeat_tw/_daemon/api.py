"""The HTTP routes."""

from collections.abc import Generator, Iterator
from functools import partial
from importlib.resources import files

from heartbeat_tw._daemon import listing
from heartbeat_tw._daemon.http import Refused, Request, Route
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


class API:
    def __init__(self, registry: Registry, watchers: Watchers) -> None:
        self.watchers = watchers
        self._registry = registry
        self._metrics = Metrics(registry, self.watchers)
        folder = files(__package__) / "static"
        self._files = {name: (folder / file).read_bytes() for name, (file, _) in _STATIC.items()}

    def routes(self) -> Iterator[Route]:
        member = "/v1/services/{service}/{id}"
        yield Route("PUT", member, self._beat, None)
        yield Route("POST", member, self._beat, None)
        yield Route("DELETE", member, self._leave)
        yield Route("GET", member, self._one)
        yield Route("GET", "/v1/services/{service}", self._members, None)
        yield Route("GET", "/v1/services", self._services)
        yield Route("GET", "/v1/events", self._events, None)
        yield Route("GET", "/v1/overview", self._overview, None)
        yield Route("GET", "/metrics", self._metrics.serve)
        yield Route("GET", "/healthz", self._health, None, public=True, anyHost=True)
        yield Route("GET", "/readyz", self._readiness, None, public=True, anyHost=True)
        for name in _STATIC:
            yield Route("GET", f"/{name}", partial(self._static, name=name), None, public=True)

    def _beat(self, request: Request, service: str, id: str) -> None:
        member = self._registry.beat(service, id, parseChange(request.fields()))
        commit = self._registry.backend.commitFor(service, id, member)
        self._acknowledge(request, commit, listing.memberText(member, 0))

    def _leave(self, request: Request, service: str, id: str) -> None:
        commit = self._registry.leave(service, id)
        self._acknowledge(request, commit, toJSON({"id": id, "state": LEFT}))

    def _acknowledge(self, request: Request, commit: Commit | None, text: str) -> None:
        if commit and not commit.done:
            commit.then(lambda: self._acknowledge(request, commit, text))
        elif commit and commit.error:
            request.fail(Unavailable(commit.error))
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
                while not request.gone:
                    yield next(job)
            except StopIteration as done:
                request.respondJSON(done.value)

        self._checkReady()
        self._registry.cooperator.cooperate(work())

    def _events(self, request: Request) -> None:
        query = _parameters(request, "service", "revision", "keepalive")
        service = checkName("service", query["service"]) if "service" in query else None
        keepAlive = parseDuration("keepalive", query.get("keepalive", str(KEEPALIVE)), most=30)
        revision = (request.header(b"last-event-id") or b"").decode("latin-1")
        self._checkReady()
        self.watchers.serve(request, service, revision or query.get("revision"), keepAlive)

    def _static(self, request: Request, name: str) -> None:
        request.respond(self._files[name], _STATIC[name][1], {b"Content-Security-Policy": _POLICY})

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
