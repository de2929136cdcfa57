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
    answer = await daemons.call("DELETE", pathOf("maintenance", service, id))
    output.sayOutcome(daemons.settings.json, answer, f"{_name(service, id)} is resumed")
    for window in (await daemons.call("GET", pathOf("maintenance")))["maintenance"]:
        if window["service"] == service and (id is None or window["id"] is None):
            name = _name(service, window["id"])
            output.warn(f"{name} is still {output.describeMaintenance(window)}")


async def leave(daemons: Daemons, service: str, id: str, address: str | None) -> None:
    answer = await daemons.call("DELETE", pathOf("services", service, id), {"address": address})
    outcome = "has left" if answer["state"] == LEFT else "stays, as it is at another address"
    output.sayOutcome(daemons.settings.json, answer, f"{_name(service, id)} {outcome}")


async def _isListed(daemons: Daemons, service: str, id: str | None) -> bool:
    if id is not None:
        return await daemons.member(service, id) is not None
    page = await daemons.ask(lambda api: api.sample(service))
    return bool(page["members"])


def _name(service: str, id: str | None) -> str:
    return f"the service {service}" if id is None else f"{service} {id}"
