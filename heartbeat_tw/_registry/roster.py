"""Members by service and id, in order, with counts by state."""

from sortedcontainers import SortedList

from heartbeat_tw._registry.events import EventLog
from heartbeat_tw._registry.member import Member
from heartbeat_tw._wire.record import STATES, Record


class Service:
    __slots__ = ("conflicts", "counts", "ids", "members", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.members: dict[str, Member] = {}
        self.ids: SortedList[str] = SortedList()  # so that a page can start after any id
        self.counts = dict.fromkeys(STATES, 0)
        self.conflicts = 0


class Roster:
    """Every change goes through here, and from here to `log` once there is one."""

    def __init__(self) -> None:
        self.services: dict[str, Service] = {}
        self.size = 0
        self.log: EventLog | None = None

    def get(self, service: str, id: str) -> Member | None:
        found = self.services.get(service)
        return None if found is None else found.members.get(id)

    def add(self, member: Member) -> None:
        service = self.services.get(member.service)
        if service is None:
            service = self.services[member.service] = Service(member.service)
        member.service = service.name  # one string for all of its members
        service.members[member.id] = member
        service.ids.add(member.id)
        service.counts[member.state] += 1
        service.conflicts += member.conflict
        self.size += 1
        if self.log:
            self.log.append(member, None)

    def update(self, member: Member, state: str, record: Record, conflict: bool) -> bool:
        """Returns whether anything changed."""
        previous = member.state
        if state == previous and conflict == member.conflict and record == member.record:
            return False
        service = self.services[member.service]
        service.counts[previous] -= 1
        service.counts[state] += 1
        service.conflicts += conflict - member.conflict
        member.state, member.record, member.conflict = state, record, conflict
        if self.log:
            self.log.append(member, previous)
        return True

    def remove(self, member: Member, why: str) -> None:
        """`why`, left or forgotten, becomes the member's last state."""
        service = self.services[member.service]
        del service.members[member.id]
        service.ids.remove(member.id)
        service.counts[member.state] -= 1
        service.conflicts -= member.conflict
        self.size -= 1
        if not service.members:
            del self.services[member.service]
        previous, member.state = member.state, why
        if self.log:
            self.log.append(member, previous)
