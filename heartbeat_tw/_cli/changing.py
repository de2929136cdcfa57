"""`drain`, `resume` and `leave`."""

from heartbeat_tw._cli import output
from heartbeat_tw._cli.daemons import Daemons
from heartbeat_tw._wire.record import LEFT
from heartbeat_tw.client._api import pathOf


async def drain(
    daemons: Daemons, service: str, id: str | None, duration: str | None, reason: str | None
) -> None:
    query = {"for": duration, "reason": reason}
    answer = await daemons.call("PUT", pathOf("maintenance", service, id), query)
    window = output.describeMaintenance(answer["maintenance"])
    output.sayOutcome(daemons.settings.json, answer, f"{_name(service, id)} is {window}")
    # A name that is not listed can be drained, so that a deploy may begin with it stopped.
    if not await _isListed(daemons, service, id):
        output.warn(f"{_name(service, id)} is not listed at present: check its spelling")


async def resume(daemons: Daemons, service: str, id: str | None) -> None:
    windows = (await daemons.call("GET", pathOf("maintenance")))["maintenance"]
    byId = {window["id"]: window for window in windows if window["service"] == service}
    answer = await daemons.call("DELETE", pathOf("maintenance", service, id))
    outcome = "is resumed" if byId.pop(id, None) else "had no drain of its own"
    output.sayOutcome(daemons.settings.json, answer, f"{_name(service, id)} {outcome}")
    for other, window in byId.items():
        if id is None or other is None:
            output.warn(f"{_name(service, other)} is still {output.describeMaintenance(window)}")


async def leave(daemons: Daemons, service: str, id: str, address: str | None) -> None:
    listed = await _isListed(daemons, service, id)
    answer = await daemons.call("DELETE", pathOf("services", service, id), {"address": address})
    if answer["state"] == LEFT:
        outcome = "has left" if listed else "was not listed"
    else:
        outcome = "stays, as it is at another address"
    output.sayOutcome(daemons.settings.json, answer, f"{_name(service, id)} {outcome}")


async def _isListed(daemons: Daemons, service: str, id: str | None) -> bool:
    if id is not None:
        return await daemons.member(service, id) is not None
    page = await daemons.ask(lambda api: api.sample(service))
    return bool(page["members"])


def _name(service: str, id: str | None) -> str:
    return f"the service {service}" if id is None else f"{service} {id}"
