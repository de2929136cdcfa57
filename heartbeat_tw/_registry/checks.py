"""Holds an entry from a snapshot to the limits that a request would have had to meet."""

import json
from functools import lru_cache

from heartbeat_tw._registry.entries import (
    CLOSED,
    FAILED,
    HUNG,
    MAINTENANCE,
    MISSED,
    SILENT,
    Job,
    MaintenanceEntry,
    MemberEntry,
    Outage,
    Window,
)
from heartbeat_tw._registry.schedule import parseSchedule
from heartbeat_tw._wire.record import DOWN, MAX_META, MAX_NESTED, STALE, UP, parseChange, toJSON
from heartbeat_tw._wire.values import (
    MAX_REASON,
    MAX_TTL,
    MIN_TTL,
    BadInput,
    checkName,
    shown,
    splitAddress,
)

_REASONS: dict[str, tuple[str | None, ...]] = {
    UP: (None,),
    STALE: (CLOSED, SILENT, MAINTENANCE),
    DOWN: (SILENT, FAILED, HUNG, MISSED),
}
_LATEST = 1e11  # epoch seconds, in the year 5138


def checkEntry(entry: MemberEntry | MaintenanceEntry | Outage) -> None:
    """Raises `BadInput`, or for a value of the wrong type `TypeError` or `AttributeError`."""
    checkName("service", entry.service)
    if isinstance(entry, MaintenanceEntry):
        if entry.id is not None:
            checkName("id", entry.id)
        return _checkWindow(entry.window)
    checkName("id", entry.id)
    if isinstance(entry, Outage):
        _checkTimes(entry.began, entry.ended)
        return _checkText(entry.reason, 2 * MAX_REASON)

    address, meta, ttl, stale = entry.record
    _require(entry.reason in _REASONS.get(entry.state, ()), "state and reason", entry.state)
    _require(type(ttl) in (int, float) and MIN_TTL <= ttl <= MAX_TTL, "ttl", ttl)
    _require(stale is None or (type(stale) in (int, float) and 0 < stale < ttl), "stale", stale)
    _require(type(entry.conflict) is type(entry.alerted) is bool, "flag", entry.conflict)
    _require(entry.session is None, "session", entry.session)
    _checkTimes(entry.since, entry.heard)
    _checkMeta(meta)
    if address is not None:
        splitAddress(address)
    if entry.process is not None:
        checkName("process", entry.process)
    if entry.maintenance is not None:
        _checkWindow(entry.maintenance)
    if entry.job is not None:
        _checkJob(entry.job)


def _checkJob(job: Job) -> None:
    _checkTimes(0, job.due, job.started)
    _require(job.unresolved in (None, *_REASONS[DOWN]), "reason", job.unresolved)
    if (schedule := job.schedule) is not None:
        given = parseSchedule(schedule.cron, schedule.tz, f"{schedule.grace:f}")
        _require(given[:2] == schedule[:2], "schedule", schedule.cron)
    if (run := job.lastFailure) is not None:
        _checkTimes(run.time)
        _checkText(run.reason, MAX_REASON)
        _require(isinstance(run.exitStatus, int | None), "exit status", run.exitStatus)


def _checkWindow(window: Window) -> None:
    _checkTimes(window.since, window.until)
    _checkText(window.reason, MAX_REASON)


@lru_cache(1024)
def _checkMeta(meta: str) -> None:
    """It is copied into every list as it stands, so it has to be just as a beat would leave it."""
    _checkText(meta, MAX_META)
    _require(meta[:1] == "{" and toJSON(parsed := json.loads(meta)) == meta, "metadata", meta)
    if meta.count("[") + meta.count("{") > MAX_NESTED:
        parseChange([("meta", parsed)])


def _checkText(text: str, limit: int) -> None:
    _require(len(text.encode()) <= limit, "text", text)


def _checkTimes(required: float, *optional: float | None) -> None:
    _require(0 <= required < _LATEST, "time", required)
    for time in optional:
        _require(time is None or 0 <= time < _LATEST, "time", time)


def _require(condition: bool, what: str, value: object) -> None:
    if not condition:
        raise BadInput(f"bad {what} {shown(value)}")
