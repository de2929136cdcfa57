"""Server CPU for an HTTP beat, beside etcd's lease keepalive and a bare twisted.web resource."""

import json
import socket
from collections.abc import Iterator, Sequence

from benchmarks import servers
from benchmarks.harness import ROOT, Table, command, progress
from tests.support.ports import freePort

CONNECTIONS = 16
MEMBERS = 320


def request(line: str, body: str = "") -> bytes:
    head = "Host: 127.0.0.1\r\nUser-Agent: bench\r\nAccept: */*"
    length = f"\r\nContent-Length: {len(body)}" if body else ""
    return f"{line} HTTP/1.1\r\n{head}{length}\r\n\r\n{body}".encode()


def answered(connection: socket.socket, ending: bytes) -> None:
    reply = b""
    while not reply.endswith(ending):
        reply += (data := connection.recv(4096))
        if not data or not reply.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(reply)


def measure(
    server: servers.Server, port: int, requests: Sequence[bytes], ending: bytes, rounds: int
) -> list[float]:
    """Microseconds a request: on persistent connections, and each on a new one as from curl."""
    connections = [server.connect(port) for _ in range(CONNECTIONS)]

    def persistent() -> None:
        for start in range(0, len(requests), CONNECTIONS):
            for n, connection in enumerate(connections):
                connection.sendall(requests[start + n])
            for connection in connections:
                answered(connection, ending)

    def new() -> None:
        for each in requests:
            with socket.socket() as connection:
                connection.connect(("127.0.0.1", port))
                connection.sendall(each)
                answered(connection, ending)

    costs = []
    for oneRound, timed in (persistent, rounds), (new, rounds // 2):
        for count in (timed // 5, timed):  # The first pass is to warm up.
            before = server.cpu()
            for _ in range(count):
                oneRound()
        costs.append((server.cpu() - before) / timed / len(requests) * 1e6)
    return costs


def bareSite(port: int) -> None:
    from twisted.internet import reactor
    from twisted.web import server, static

    class Bare(static.Data):
        isLeaf = True
        render_PUT = static.Data.render_GET

    site = server.Site(Bare(b"{}\n", "application/json"))
    site.log = lambda request: None
    reactor.listenTCP(port, site, interface="127.0.0.1")
    reactor.run()


def etcd(rounds: int) -> list[float]:
    with servers.Server() as server:
        clients, peers = (f"http://127.0.0.1:{port}" for port in (server.port, freePort()))
        server.run(
            *("env", "ETCD_UNSUPPORTED_ARCH=arm64", "etcd", f"--initial-cluster=default={peers}"),
            *(f"--{kind}-client-urls={clients}" for kind in ("listen", "advertise")),
            *(f"--{kind}-peer-urls={peers}" for kind in ("listen", "initial-advertise")),
        )
        requests = []
        for _ in range(MEMBERS):
            lease = json.loads(servers.fetch(server.port, "POST", "/v3/lease/grant", '{"TTL":300}'))
            requests.append(request("POST /v3/lease/keepalive", json.dumps({"ID": lease["ID"]})))
        return measure(server, server.port, requests, b"0\r\n\r\n", rounds)


def run(quick: bool) -> Iterator[Table]:
    rounds, costs = 10 if quick else 50, {}
    paths = [f"PUT /v1/services/web/node-{n}" for n in range(MEMBERS)]
    body = json.dumps({"ttl": 30, "address": "host.example:80", "meta": {"zone": "a", "v": 7}})
    query = [request(f"{path}?ttl=30") for path in paths]
    with servers.Daemon() as daemon:
        for name, requests in (
            ("`?ttl=30`", query),
            ("JSON body", [request(p, body) for p in paths]),
        ):
            progress(name)
            costs[f"heartbeat_tw, {name}"] = measure(
                daemon, daemon.httpPort, requests, b"}\n", rounds
            )
    with servers.Server() as site:
        site.run(*command(bareSite, site.port), cwd=ROOT)
        costs["a bare twisted.web resource"] = measure(site, site.port, query, b"}\n", rounds)
    peer = [0.0, 0.0]
    if servers.installed("etcd"):
        progress("etcd")
        peer = costs["etcd lease keepalive"] = etcd(rounds)
    rows = []
    for name, both in costs.items():
        rows.append([name])
        for us, theirs in zip(both, peer, strict=True):
            rows[-1] += [f"{us:.0f} us", f"{theirs / us:.1f}x" if theirs else ""]
    header = ["request", "connection kept", "against etcd", "new connection", "against etcd"]
    yield Table("http", header, rows)
