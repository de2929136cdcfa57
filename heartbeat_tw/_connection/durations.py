"""Times as people type them: `30`, `90s`, `5m`, `1h30m`."""

import re

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_PART = rf"{_NUMBER}\s*(ms|[smhdw])\s*"


def secondsIn(text: str) -> float | None:
    """An int where it is whole, and None if `text` is no duration."""
    clean = text.strip().lower()
    if len(clean) > 40:
        return None
    if re.fullmatch(_NUMBER, clean):
        seconds = float(clean)
    elif re.fullmatch(f"(?:{_PART})+", clean):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, clean))
    else:
        return None
    return int(seconds) if seconds.is_integer() else seconds
