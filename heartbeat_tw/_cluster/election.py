"""
Becoming the leader, staying it, and ceasing to be.

A daemon leads from when it replaces the `leader` znode until another does, whatever becomes of
its session. Each of its writes checks that znode's version, so taking over is always safe. The
challenge only keeps it from being done without need: a daemon that cannot reach the leader asks
for a sign of life in ZooKeeper, and takes over if none comes.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from heartbeat_tw._cluster.coordinator import Check, Conflict, Connection, Operation, Replace
from heartbeat_tw._cluster.tree import CHALLENGE, LEADER, Leader, Peer, newName, required


def fence(leader: Leader) -> list[Operation]:
    """What each of a leader's transactions begins with."""
    return [Check(LEADER, leader.epoch)]


async def claim(
    connection: Connection, leader: Leader, me: Peer, challenge: int = -1
) -> Leader | None:
    """Take the place of `leader`, unless it has been taken or the challenge has been answered."""
    claimed = Leader(leader.cluster, leader.epoch + 1, me)
    try:
        await connection.transact(
            [Replace(LEADER, claimed.encode(), leader.epoch), Replace(CHALLENGE, b"", challenge)]
        )
    except Conflict:
        return None
    return claimed


async def challenge(
    connection: Connection, leader: Leader, me: Peer, wait: Callable[[], Awaitable[bool]]
) -> Leader | None:
    """`wait` gives the leader its time to answer, and then says whether it is still missed."""
    node = required(CHALLENGE, await connection.get(CHALLENGE))
    version = node.version
    if not node.data:
        with suppress(Conflict):  # Another daemon's challenge serves as well.
            await connection.transact(
                [*fence(leader), Replace(CHALLENGE, me.name.encode(), version)]
            )
        version += 1
    return await claim(connection, leader, me, version) if await wait() else None


async def answer(connection: Connection, leader: Leader) -> None:
    with suppress(Conflict):
        await connection.transact([*fence(leader), Replace(CHALLENGE, b"")])


async def resign(connection: Connection, leader: Leader, startAgain: bool = False) -> None:
    """With `startAgain`, every daemon drops its view, and reads the journal from the start."""
    nobody = Leader(newName() if startAgain else leader.cluster, leader.epoch + 1, None)
    with suppress(Conflict):
        await connection.transact([Replace(LEADER, nobody.encode(), leader.epoch)])
