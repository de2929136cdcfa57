"""`ls` and `history`."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from math import inf
from typing import Any

from heartbeat_tw._cli import output
from heartbeat_tw._cli.daemons import Daemons, findMember
from heartbeat_tw._cli.settings import CommandFailed, Unreachable
from heartbeat_tw._wire.record import DOWN, STATES, UP
from heartbeat_tw.client._api import APIClient, Fields, pathOf

_POLL = 0.5  # seconds between lists while waiting


async def _collect(
    daemons: Daemons, key: str, pages: Callable[[APIClient], AsyncIterator[Fields]]
) -> dict[str, Any]:
    """The items under `key` of every page, from a daemon that is up to date if there is one."""
    outOfDate: list[dict[str, Any]] = []

    async def read(api: APIClient) -> dict[str, Any]:
        whole: dict[str, Any] = {key: [], "outOfDate": False}
        async for page in pages(api):
            whole[key] += page[key]
            whole["outOfDate"] |= page["outOfDate"]
        if whole["outOfDate"]:
            outOfDate.append(whole)
            raise ConnectionError("it is out of date")
        return whole

    try:
        return await daemons.ask(read)
    except CommandFailed:
        if not outOfDate:
            raise
        output.warn("this may be out of date: no daemon is sure of its view")
        return outOfDate[0]


async def show(
    daemons: Daemons,
    service: str | None,
    id: str | None,
    states: Sequence[str],
    check: bool,
    wait: float,
) -> bool:
    """Gives whether something shown is up and nothing is down, having waited for that."""
    key = "members" if service or states else "services"

    async def oneMember(api: APIClient) -> AsyncIterator[Fields]:
        assert service is not None and id is not None
        page = await api.sample(service)
        member = await findMember(api, service, id)
        wanted = member is not None and (not states or member["state"] in states)
        yield {**page, "members": [member] if wanted else []}

    def pages(api: APIClient) -> AsyncIterator[Fields]:
        if key == "services":
            return api.pages(pathOf("services"))
        return oneMember(api) if id else api.memberPages(service, ",".join(states) or None)

    until = daemons.timer.monotonic() + wait
    while True:
        try:
            answer = await _collect(daemons, key, pages)
        except Unreachable:
            if daemons.timer.monotonic() >= until:
                raise
            await daemons.sleep(_POLL)
            continue
        if key == "services":
            present = {state for each in answer[key] for state in STATES if each[state]}
        else:
            present = {member["state"] for member in answer[key]}
        healthy = UP in present and DOWN not in present
        if healthy or daemons.timer.monotonic() >= until:
            break
        await daemons.sleep(_POLL)

    if id and not (states or check or answer[key]):
        raise CommandFailed(f"{service} {id} is not listed")
    if daemons.settings.json:
        output.sayJSON(answer)
    elif key == "services":
        rows = [[each["name"], *(each[state] for state in STATES)] for each in answer[key]]
        output.sayTable(["SERVICE", *map(str.upper, STATES)], rows)
    else:
        header = ["SERVICE", "ID", "STATE", "FOR", "ADDRESS", "TTL", "NOTES"]
        first = 0 if service is None else 1
        output.sayTable(header[first:], [_row(each)[first:] for each in answer[key]])
    return healthy


def _row(member: Fields) -> list[str]:
    since, scheduled = member.get("since"), (member.get("schedule") or {}).get("cron")
    return [
        member["service"],
        member["id"],
        output.stateOf(member),
        output.duration(time.time() - since) if since else "-",
        member["address"] or "-",
        "-" if scheduled else output.duration(member["ttl"]),
        output.notesOn(member),
    ]


async def showHistory(daemons: Daemons, service: str | None, id: str | None, limit: int) -> None:
    async def read(api: APIClient) -> list[Fields]:
        outages: list[Fields] = []
        async for page in api.pages(pathOf("history"), {"service": service, "id": id}):
            outages += page["outages"]
            if len(outages) > (limit or inf):
                break
        return outages

    outages = await daemons.ask(read)
    if limit and len(outages) > limit:
        del outages[limit:]
        output.warn(f"there are more than these {limit} outages: see --limit")
    if daemons.settings.json:
        return output.sayJSON({"outages": outages})
    rows = [
        [
            each["service"],
            each["id"],
            output.localTime(each["began"]),
            output.localTime(each["ended"]) if each["ended"] else "still down",
            output.duration((each["ended"] or time.time()) - each["began"]),
            each["reason"] or "",
        ]
        for each in outages
    ]
    output.sayTable(["SERVICE", "ID", "BEGAN", "ENDED", "FOR", "REASON"], rows)
