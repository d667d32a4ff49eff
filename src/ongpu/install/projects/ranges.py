"""Ranges of versions: how two relate, and Poetry's and conda's spellings of them in pip's."""

import re
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ongpu.install.manifests.versions import poetry_clause

# It passes over what is no version, since an edit must go on. `manifests/versions.py` has to refuse that.
_CLAUSE = re.compile(r"(===|[<>=!~]=|[<>=^~])? *(\d[\w.*+!-]*)")


def overlap(one: SpecifierSet, other: SpecifierSet) -> bool:
    """Return whether some version is in both."""
    return any(version in one and version in other for version in _samples(one & other))


def within(inner: SpecifierSet, outer: SpecifierSet) -> bool:
    """Return whether every version in `inner` is in `outer`."""
    return all(version in outer for version in _samples(inner & outer) if version in inner)


def without_labels(specifier: SpecifierSet) -> SpecifierSet:
    """Return the range with `==2.5.1` for `==2.5.1+cpu` or `===2.5.1`."""
    return SpecifierSet(re.sub(r"\+[\w.]+", "", str(specifier)).replace("===", "=="))


def from_poetry(constraint: str) -> list[SpecifierSet]:
    """Return the alternatives of a constraint such as `^2.1 || 1.13.1`."""
    return [
        _joined([poetry_clause(*clause) for clause in _CLAUSE.findall(one)]) for one in re.split(r"\|+", constraint)
    ]


def from_conda(constraint: str) -> SpecifierSet:
    """Return the range of `=2.1`, `2.1.*` or `>=2,<3`, without the build that may follow. Of alternatives, all."""
    if "|" in constraint:
        return SpecifierSet()
    versions = re.split(r"(?<=[\w*])[= ]+(?=[\w*])", constraint.strip(), maxsplit=1)[0]
    clauses = []
    for operator, version in _CLAUSE.findall(versions):
        if operator == "=" or (version.endswith("*") and operator in ("", "==")):
            clauses.append(f"=={version.rstrip('.*')}.*")
        elif operator == "!=" and version.endswith("*"):
            clauses.append(f"!={version.rstrip('.*')}.*")
        else:
            clauses.append(f"{operator or '=='}{version.rstrip('.*')}")
    return _joined(clauses)


def _joined(clauses: list[str]) -> SpecifierSet:
    specifier = SpecifierSet()
    for clause in clauses:
        with suppress(InvalidSpecifier):  # the manager is the judge of what pip cannot spell
            specifier &= clause
    return specifier


def _samples(specifier: SpecifierSet) -> list[Version]:
    """Return a version at and just after each place where a clause starts or stops to hold."""
    samples = [Version("0")]
    for clause in specifier:
        with suppress(InvalidVersion):
            version = Version(clause.version.removesuffix(".*"))
            parts = version.release
            ends = [(*parts[:position], parts[position] + 1) for position in range(len(parts))]
            samples += [version, *(Version(".".join(map(str, one))) for one in [(*parts, 0, 0, 0, 1), *ends])]
    return samples
