"""
Two processes under one id.

A voice is a connection or, over HTTP, an address. The newest voice takes the member, since that
is what a reconnect or a move looks like, and the voice it displaced is remembered as a claim.
Only when a displaced voice speaks again is there a conflict. From then on the record stays with
its holder for as long as the holder is up.
"""

from dataclasses import dataclass
from math import inf

from heartbeat_tw._registry.member import Member, Session
from heartbeat_tw._wire.record import UP, Record

MAX_RIVALS = 8


@dataclass(slots=True)
class Claim:
    record: Record
    heard: float
    contested: bool

    def expiry(self) -> float:
        return self.heard + (self.record.stale or self.record.ttl)


def takes(member: Member, session: Session | None, record: Record, now: float) -> bool:
    """Whether a beat gets to set the record. If it does not, it is kept as a claim."""
    holder = member.session if member.tied() else member.record.address
    voice = session or record.address
    moved = member.record.address not in (None, record.address)
    if not holder or not voice or voice is holder or not (moved or (session and member.tied())):
        return True

    earlier = drop(member, voice)
    returning = earlier is not None and earlier.expiry() > now
    if earlier and returning and earlier.contested and member.state == UP:
        _remember(member, voice, Claim(record, now, True))
        return False
    _remember(member, holder, Claim(member.record, member.lastHeard(), returning))
    member.tieTo(None)
    return True


def pinged(member: Member, session: Session) -> None:
    assert member.rivals is not None
    claim = member.rivals[session]
    claim.heard, claim.contested = session.pinged, True


def drop(member: Member, voice: Session | str) -> Claim | None:
    if isinstance(voice, Session):
        voice.displaced.discard(member)
    return member.rivals.pop(voice, None) if member.rivals else None


def contested(member: Member, now: float) -> tuple[bool, float]:
    """Forget the claims that are over. Whether there is a conflict, and when to ask again."""
    conflict, due = False, inf
    for voice, claim in list((member.rivals or {}).items()):
        # An open connection keeps its claim however silent it is: its next ping renews it.
        if not (voice.open if isinstance(voice, Session) else claim.expiry() > now):
            drop(member, voice)
        elif claim.expiry() > now and (claim.contested or isinstance(voice, str)):
            conflict, due = conflict or claim.contested, min(due, claim.expiry())
    member.rivals = member.rivals or None
    return conflict, due


def promote(member: Member, now: float, keepClaim: bool) -> Record | None:
    """Hand the member to a rival that is known to be alive, if any, and give that one's record."""
    contested(member, now)
    for voice, claim in (member.rivals or {}).items():
        if claim.contested and claim.expiry() > now:
            drop(member, voice)
            if keepClaim and member.session and member.session.open:
                _remember(member, member.session, Claim(member.record, member.lastHeard(), False))
            member.tieTo(voice if isinstance(voice, Session) else None)
            member.heard = claim.heard
            return claim.record
    return None


def _remember(member: Member, voice: Session | str, claim: Claim) -> None:
    rivals = member.rivals = member.rivals or {}
    if len(rivals) >= MAX_RIVALS:
        drop(member, next(iter(rivals)))
    rivals[voice] = claim
    if isinstance(voice, Session):
        voice.displaced.add(member)
