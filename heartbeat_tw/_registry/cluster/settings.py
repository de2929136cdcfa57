"""Where ZooKeeper is, and who we are to it."""

import re
from typing import NamedTuple

from kazoo.security import ACL, CREATOR_ALL_ACL, Id, Permissions

from heartbeat_tw._wire.values import BadInput, shown, splitAddress

_PERMISSIONS = {
    "r": Permissions.READ,
    "w": Permissions.WRITE,
    "c": Permissions.CREATE,
    "d": Permissions.DELETE,
    "a": Permissions.ADMIN,
}


class Ensemble(NamedTuple):
    hosts: str
    path: str


class Credentials(NamedTuple):
    auth: tuple[tuple[str, str], ...] = ()
    acl: tuple[ACL, ...] = ()


def parseEnsemble(text: str) -> Ensemble:
    hosts, _, path = text.partition("/")
    names = [name for name in path.strip().split("/") if name]
    if not names or names[0] == "zookeeper" or {".", ".."} & set(names):
        raise BadInput(f"expected HOSTS/PATH, such as zk1,zk2:2181/heartbeat, not {shown(text)}")
    addresses = [host.strip() for host in hosts.split(",")]
    addresses = [a if re.search(r":[^\]]*$", a) else f"{a}:2181" for a in addresses]
    for address in addresses:
        splitAddress(address)
    return Ensemble(",".join(addresses), "/" + "/".join(names))


def parseCredentials(text: str) -> Credentials:
    """Lines of `auth SCHEME CREDENTIAL` and `acl SCHEME ID PERMISSIONS`."""
    auth, acl = [], []
    for number, line in enumerate(text.splitlines(), 1):
        if found := re.fullmatch(r"\s*auth\s+(\S+)\s+(\S.*?)\s*", line, re.IGNORECASE):
            auth.append((found[1].lower(), found[2]))
        elif found := re.fullmatch(r"\s*acl\s+(\S+)\s+(\S+)\s+([rwcda]+)\s*", line, re.IGNORECASE):
            permissions = sum(_PERMISSIONS[letter] for letter in set(found[3].lower()))
            acl.append(ACL(permissions, Id(found[1].lower(), found[2])))
        elif line.strip() and not line.lstrip().startswith("#"):
            raise BadInput(  # The line may hold a password, so it is not repeated.
                f"line {number} is neither 'auth SCHEME CREDENTIAL' nor 'acl SCHEME ID rwcda'"
            )
    if not auth and not acl:
        raise BadInput("there is no auth or acl line")
    return Credentials(tuple(auth), (*(CREATOR_ALL_ACL if auth else ()), *acl))
