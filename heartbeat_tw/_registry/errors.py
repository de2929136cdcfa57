"""Why the registry refuses a sound request, or cannot start."""


class Unavailable(Exception):
    """A sound request that cannot be served at present."""


class Full(Unavailable):
    """A limit on the size of the registry has been reached."""


class CannotStart(Exception):
    """The journal cannot be used. The message names the cause first."""
