"""Small phrases that findings share."""

import math
from collections.abc import Iterable

_SPARKLINE_WIDTH = 32


def listed(items: Iterable[str], most: int = 3) -> str:
    """Return `a`, `a and b`, or `a, b and 4 more`; repeats are dropped."""
    names = list(dict.fromkeys(items))
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def closest(typed: str, known: Iterable[str]) -> str | None:
    """Return the known name that `typed` is most likely a slip for, or None if none is close."""
    import difflib

    by_spelling = {name.lower(): name for name in known}
    # Swapped letters are the commonest slip, and count for too much in difflib's measure of a short word.
    swapped = [spelling for spelling in by_spelling if sorted(spelling) == sorted(typed.lower())]
    matches = difflib.get_close_matches(typed.lower(), swapped, 1, 0.6)
    matches = matches or difflib.get_close_matches(typed.lower(), by_spelling, 1, 0.75)
    return by_spelling[matches[0]] if matches else None


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """Return a question that suggests the closest name, or "" if none is close."""
    match = closest(typed, known)
    return f"Did you mean `{match}`?" if match else ""


def size(mib: float) -> str:
    return f"{mib:.0f} MiB" if mib < 1024 else f"{mib / 1024:.1f} GiB".replace(".0 ", " ")


def duration(seconds: float) -> str:
    if 0 < seconds < 0.3:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def timing(seconds: float) -> str:
    """Return a duration that is to be compared with another."""
    return f"{seconds:,.0f} s" if 120 <= seconds < 7200 else duration(seconds)


def rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(factor: float) -> str:
    if factor < 2:
        return f"{factor:.2f}×"
    return f"{factor:.1f}×" if factor < 20 else f"{factor:,.0f}×"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.2%}"


def sparkline(levels: list[tuple[float, float | None]], top: float) -> str:
    """Return bars for pairs of a duration and a level. The lowest bar is none at all, and a dot is unknown."""
    total, at = sum(length for length, _ in levels) or 1, 0.0
    width = min(_SPARKLINE_WIDTH, len(levels))
    cells: list[list[float]] = [[] for _ in range(width)]
    for length, level in levels:
        for cell in cells[int(at / total * width) : int((at + length) / total * width + 0.999)]:
            if level is not None:
                cell.append(level)
        at += length
    means = [sum(cell) / len(cell) if cell else None for cell in cells]
    return "".join("·" if mean is None else "▁▂▃▄▅▆▇█"[min(7, math.ceil(mean / top * 7))] for mean in means)
