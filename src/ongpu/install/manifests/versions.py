"""Poetry's and conda's version constraints, in pip's spelling."""

import re

from packaging.specifiers import SpecifierSet

from ongpu.model.versions import numbers

_CLAUSE = re.compile(r"(\^|~=|~|===?|=|!=|<=?|>=?)?\s*([^\s,<>=~^]+)")


def from_poetry(constraint: str) -> str:
    """Return the specifier. Raises ValueError for alternatives, which pip cannot spell, and for nonsense."""
    return _checked([poetry_clause(operator, version) for operator, version in _clauses(constraint)])


def poetry_clause(operator: str, version: str) -> str:
    """Return one clause of a constraint as a specifier. Raises ValueError for `^` or `~` without a version."""
    if operator in ("^", "~"):
        return f">={version.partition('+')[0]},<{_next_release(operator, numbers(version))}"
    return f"{'==' if operator in ('', '=') else operator}{version}"


def from_conda(constraint: str) -> str:
    """Return the specifier for a constraint as rattler writes it. Raises ValueError as `from_poetry` does."""
    return _checked([f"{operator or '=='}{version}" for operator, version in _clauses(constraint)])


def _clauses(constraint: str) -> list[tuple[str, str]]:
    if "|" in constraint:
        raise ValueError("pip has no way to say `or`")
    return [(operator, version) for operator, version in _CLAUSE.findall(constraint) if version != "*"]


def _next_release(operator: str, parts: tuple[int, ...]) -> str:
    """Return the first release that `^` or `~` rules out."""
    if not parts:
        raise ValueError(f"`{operator}` needs a version")
    if operator == "~":
        place = min(1, len(parts) - 1)
    else:
        place = next((index for index, part in enumerate(parts[:3]) if part), len(parts[:3]) - 1)
    return ".".join(map(str, [*parts[:place], parts[place] + 1]))


def _checked(clauses: list[str]) -> str:
    SpecifierSet(",".join(clauses))
    return ",".join(clauses)
