"""Server CPU for an HTTP beat, beside etcd's lease keepalive and a bare twisted.web resource."""

import json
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


def measure(
    server: servers.Server, port: int, requests: Sequence[bytes], ending: bytes, rounds: int
) -> float:
    """Microseconds a request, on persistent connections that each have one in flight."""
    connections = [server.connect(port) for _ in range(CONNECTIONS)]
    for count in (max(1, rounds // 5), rounds):  # The first pass is to warm up.
        before = server.cpu()
        for start in list(range(0, len(requests), CONNECTIONS)) * count:
            for n, connection in enumerate(connections):
                connection.sendall(requests[start + n])
            for connection in connections:
                reply = b""
                while not reply.endswith(ending):
                    reply += (data := connection.recv(4096))
                    if not data or not reply.startswith(b"HTTP/1.1 200"):
                        raise RuntimeError(reply)
    return (server.cpu() - before) / rounds / len(requests) * 1e6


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


def etcd(rounds: int) -> float:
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
    rounds, costs = 10 if quick else 100, {}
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
    peer = None
    if servers.installed("etcd"):
        progress("etcd")
        peer = costs["etcd lease keepalive"] = etcd(rounds)
    rows = [[n, f"{us:.0f} us", f"{peer / us:.1f}x" if peer else ""] for n, us in costs.items()]
    yield Table("http", ["request", "server CPU", "against etcd"], rows)
