"""A requirements file, as `pip freeze`, `uv pip compile` or a person writes it."""

import re
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from ongpu.frameworks import released_with
from ongpu.install.manifests.lines import INDEX_OPTIONS
from ongpu.install.requirements_file import constraint_lines, lines_of
from ongpu.locks.base import FORMATS, LockFile
from ongpu.locks.markers import holds
from ongpu.model.errors import InputError
from ongpu.model.locks import LockEntry, LockPlatform, label_in, wheel_entry
from ongpu.model.names import normal
from ongpu.model.versions import exact_versions

_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)==(\d[\w.+!]*)")  # most lines, which then need no slow parser
_MADE_FOR = re.compile(r"^#.*(?:pip-compile with Python|--python-version)[ =](\d\.\d+)", re.MULTILINE | re.IGNORECASE)
_Line = tuple[LockEntry, str]  # with its marker


class RequirementsLock(LockFile):
    kind = "requirements"

    def __init__(self, path: Path, text: str) -> None:
        super().__init__(path)
        made_for, lines = _MADE_FOR.search(text[:2000]), list(lines_of(path))
        self.stated_python = made_for[1] if made_for else None
        # With hashes, pip installs nothing that the file leaves out.
        self.lists_everything = any(" --hash" in line for line, _ in lines)
        options = [line.partition(" ")[::2] for line, _ in lines if line.startswith(INDEX_OPTIONS)]
        self._indexes = [(option, address) for option, address in options if label_in(address)]
        self._addresses = [address for _, address in options]
        self._is_only_index = len(options) == 1 and options[0][0] == "--index-url"
        self._lines, self._constraints = _parsed(lines), _parsed(constraint_lines(lines))
        self._remote = [line.split()[1] for line, _ in lines if line.startswith("--requirement ")]

    def entries(self, platform: LockPlatform, chosen: Sequence[str]) -> list[LockEntry]:
        found = {address: LockEntry(address, "") for address in self._remote}
        for lines in (self._lines, self._constraints):
            for entry in (entry for entry, marker in lines if holds(marker, platform)):
                if earlier := found.get(entry.name):
                    pinned = earlier if earlier.version or earlier.origin != "index" else entry
                    found[entry.name] = pinned._replace(extras=earlier.extras | entry.extras)
                elif lines is self._lines:
                    found[entry.name] = entry
        return [self._with_index(entry) for entry in found.values()]

    def _with_index(self, entry: LockEntry) -> LockEntry:
        """Return a framework's package with the index that it would come from."""
        owner = released_with(entry.name)
        if not owner or not owner.packaging.own_index or entry.address or entry.label or not entry.version:
            return entry
        # On a page with all the builds, which of them wins is not what anyone means.
        if any(map(owner.packaging.own_index.has_all_builds, self._addresses)):
            return entry._replace(origin="file", address="one of the builds on a page of links")
        # Of several builds of one release, pip takes the label that sorts last.
        address = max((address for _, address in self._indexes), key=label_in, default="")
        return entry._replace(address=address, may_be_default=not self._is_only_index)


def _parsed(lines: list[tuple[str, str]]) -> list[_Line]:
    parsed = (_line(line, place) for line, place in lines if not line.startswith("-") or "#egg=" in line)
    return [line for line in parsed if line]


def _line(line: str, place: str) -> _Line | None:
    """Return a requirement, or None for a folder or an address that names no package."""
    text = re.split(r" --(?:hash|config-settings|global-option)", line)[0].strip()
    head, _, marker = text.partition(" ;" if "://" in text else ";")
    if pin := _PIN.fullmatch(head.strip()):
        return LockEntry(normal(pin[1]), pin[2]), marker
    if " @" not in head and not re.match(r"[\w.\[\],-]+@", head):
        if wheel := wheel_entry(head.strip()):
            return wheel, marker
        if egg := re.search(r"#egg=([\w.-]+)", head):
            return LockEntry(normal(egg[1]), "", "source"), marker
        if re.match(r"[\w+]+://|\.\.?($|[/\\\[])|[/~]|[\w.:-]+[/\\]", head):
            return None
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise InputError(f"{place}`{text[:80]}` is not a requirement", FORMATS) from None
    return _entry(requirement)._replace(extras=frozenset(map(normal, requirement.extras))), str(
        requirement.marker or ""
    )


def _entry(requirement: Requirement) -> LockEntry:
    name = normal(requirement.name)
    if requirement.url:
        return wheel_entry(requirement.url) or LockEntry(name, "", "source")
    for clause in requirement.specifier:
        if clause.operator == "===":  # which takes no labelled build in its place, whatever the index
            return LockEntry(name, clause.version, address="the default index")
    return LockEntry(name, next(iter(exact_versions(requirement.specifier)), ""))
