"""
Peers that know nothing of heartbeat_tw, as a process: `python -m tests.protocols.stock`.

    websockets PEM AUTHORITY URL...    dials each URL, and listens with and without TLS
    twisted AMP_PORT PB_PORT           dials those ports, and listens for AMP and for PB

Each prints the two ports on which it listens, and after that only warnings.
"""

import sys
from pathlib import Path

LIFETIME = 90


def websockets(pem, authority, *urls):
    import asyncio
    import ssl

    from websockets.asyncio.client import connect
    from websockets.asyncio.server import serve

    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(pem)
    trusting = ssl.create_default_context(cadata=Path(authority).read_text())

    async def hold(websocket):
        await websocket.wait_closed()
        print("closed", websocket.close_code, websocket.close_reason)

    async def dial(url):
        tls = trusting if url.startswith("wss:") else None
        await hold(await connect(url, ssl=tls, proxy=None, ping_interval=None))

    async def main():
        servers = [
            await serve(hold, "127.0.0.1", 0, ssl=tls, ping_interval=None)
            for tls in (None, serving)
        ]
        print(*(server.sockets[0].getsockname()[1] for server in servers))
        await asyncio.gather(asyncio.sleep(LIFETIME), *map(dial, urls))

    asyncio.run(main())


def twisted(ampPort, pbPort):
    from twisted.internet import reactor
    from twisted.internet.protocol import ClientFactory, Factory
    from twisted.protocols.amp import AMP
    from twisted.spread import pb

    factories = Factory.forProtocol(AMP), pb.PBServerFactory(pb.Root())
    print(*(reactor.listenTCP(0, f, interface="127.0.0.1").getHost().port for f in factories))
    reactor.connectTCP("127.0.0.1", int(ampPort), ClientFactory.forProtocol(AMP))
    reactor.connectTCP("127.0.0.1", int(pbPort), pb.PBClientFactory())
    reactor.callLater(LIFETIME, reactor.stop)
    reactor.run()


if __name__ == "__main__":
    {"websockets": websockets, "twisted": twisted}[sys.argv[1]](*sys.argv[2:])
