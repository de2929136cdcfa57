"""Times as people type them, in systemd's units: `30`, `90s`, `5min`, `1h30m`, `2 hours`."""

import re

_DAY = 86400
_UNITS = {
    name: seconds
    for names, seconds in (
        ("usec us \u00b5s \u03bcs", 0.000001),
        ("msec ms", 0.001),
        ("seconds second secs sec s", 1),
        ("minutes minute mins min m", 60),  # Letter case is ignored, so M is not a month.
        ("hours hour hrs hr h", 3600),
        ("days day d", _DAY),
        ("weeks week w", 7 * _DAY),
        ("months month", 365.25 * _DAY / 12),
        ("years year y", 365.25 * _DAY),
    )
    for name in names.split()
}
_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_PART = rf"{_NUMBER}\s*([^\W\d]+)\s*"


def secondsIn(text: str) -> float | None:
    """An int where it is whole, and None if `text` is no duration."""
    clean = text.strip().lower()
    if len(clean) > 60:
        return None
    if re.fullmatch(_NUMBER, clean):
        seconds = float(clean)
    elif re.fullmatch(f"(?:{_PART})+", clean):
        parts = re.findall(_PART, clean)
        if any(unit not in _UNITS for _, unit in parts):
            return None
        seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    else:
        return None
    return int(seconds) if seconds.is_integer() else seconds
