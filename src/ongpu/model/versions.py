"""Dotted numbers as NVIDIA writes them: driver 418.87.01, CUDA 12.4, cuDNN 9.1.0.70, capability 8.6."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

PYTHONS = tuple(f"3.{minor}" for minor in range(5, 17))  # the series that a plan or a lock may be for
_NUMBERS = re.compile(r"\d{1,9}(?:\.\d{1,9})*")


@lru_cache(4096)
def numbers(version: str | None) -> tuple[int, ...]:
    """Return the leading numbers of a version, for comparing; empty when it has none."""
    match = _NUMBERS.match(version or "")
    return tuple(map(int, match[0].split("."))) if match else ()


def short(version: str, parts: int = 2) -> str:
    return ".".join(map(str, numbers(version)[:parts]))


def older(version: str | None, than: str | None) -> bool:
    """Return whether `version` is known to be the older one. Only the parts that both give are compared."""
    left, right = numbers(version), numbers(than)
    common = min(len(left), len(right))
    return left[:common] < right[:common]


def exact_versions(specifier: "SpecifierSet") -> list[str]:
    """Return the versions that a specifier pins with `==`, without a wildcard."""
    return [clause.version for clause in specifier if clause.operator == "==" and "*" not in clause.version]
