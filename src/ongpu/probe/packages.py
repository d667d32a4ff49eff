"""What is installed, from the metadata on disk.

importlib.metadata would do, but its parsing of RECORD and METADATA costs more than all the rest of a diagnosis.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ongpu.frameworks import KNOWN, LIBRARIES
from ongpu.frameworks.base import Site
from ongpu.model.installed import Distribution, RecordedFile
from ongpu.model.names import normal
from ongpu.model.snapshot import Overlap
from ongpu.probe.conda_packages import with_conda_binaries
from ongpu.probe.interpreter import Interpreter
from ongpu.targets import Target
from ongpu.targets.paths import join

_FIELD = re.compile(r"^(Name|Version|Requires-Dist): *(.+)", re.MULTILINE)
_TOP = re.compile(r"\n([^/,\n]+)")
_FOLDERS = [folder for framework in KNOWN.values() for folder in framework.folders]
# A .pth file can point at a project full of data, so a walk sees at most this many entries.
WALK_LIMIT = 20_000


def probe_site(interpreter: Interpreter) -> Site:
    target = interpreter.target
    with target.noting() as met:
        paths, distributions = _installed(target, list(interpreter.paths))
    distributions = with_conda_binaries(target, interpreter.prefix, distributions)
    return Site(target, interpreter.prefix, interpreter.version, paths, distributions, [*interpreter.unread, *met])


def site_in(folder: Path, target: Target) -> Site:
    """Return the packages that are unpacked in a folder, with no interpreter to import them."""
    return Site(target, folder, "", *_installed(target, [folder]))


def _installed(target: Target, paths: list[Path]) -> tuple[list[Path], list[Distribution]]:
    """Return the folders with the editable checkouts added, and the distributions in them."""
    distributions = []
    recorded, loose = set[Path](), {}
    for location in paths:  # grows as editable installs turn up
        entries = target.names(location)
        paths += [path for path in _editable_folders(target, location, entries) if path not in paths]
        target.pth_folders(location)  # notes what Python passed over because it could not read it
        owned: set[str] = set()
        for entry in entries:
            if entry.endswith((".dist-info", ".egg-info")) and (found := _distribution(target, location / entry)):
                distributions.append(found[0])
                owned |= found[1]
        recorded.update(location / top for top in owned if top != "..")
        loose[location] = [entry for entry in entries if entry not in owned]
    for location, entries in loose.items():
        if recorded.isdisjoint([location, *location.parents]):  # a .pth file may point into a wheel's own folder
            _add_loose_files(target, location, distributions, entries)
    distributions.sort(key=lambda found: paths.index(found.location))
    return paths, distributions


def find_overlaps(site: Site, relevant: set[str]) -> list[Overlap]:
    """Return one overlap for each set of distributions that wrote different files to the same path."""
    writers = defaultdict(list)
    for distribution in site.distributions:
        for name in distribution.files:
            writers[distribution.location, name].append(distribution)
    overlaps: dict[tuple[str, ...], tuple[int, Overlap]] = {}
    for (location, name), owners in writers.items():
        if len(owners) < 2 or not any(owner.name in relevant for owner in owners):
            continue
        if len({owner.files[name] for owner in owners}) < 2 and not _are_twins(name, owners):
            continue
        path, labels = location / name, tuple(f"{owner.name}=={owner.version}" for owner in owners)
        length = site.target.size(path)
        matching = [label for label, owner in zip(labels, owners, strict=True) if owner.files[name].size == length]
        on_disk = matching[0] if len(matching) == 1 else None
        if (length or 0) >= overlaps.get(labels, (0,))[0]:  # the largest file speaks for the rest
            overlaps[labels] = length or 0, Overlap(str(path), list(labels), on_disk)
    return [overlap for _, overlap in overlaps.values()]


def _are_twins(file: str, owners: list[Distribution]) -> bool:
    """Return whether two names of a library claim its package, whose binaries may all have different names."""
    names = {owner.name for owner in owners}
    claimed = (library for library in LIBRARIES.values() if file == f"{library.folders[0]}/__init__.py")
    return len(names) > 1 and any(all(map(library.publishes, names)) for library in claimed)


def missing_files(site: Site, distribution: Distribution) -> list[str]:
    """Return the libraries in a wheel's record that are gone. The rest of its files are too many to look at."""
    target, location = site.target, distribution.location
    if site.get(distribution.name) is not distribution:  # Python does not import it
        return []
    if distribution.cuda:  # conda's
        return []
    missing = [name for name in distribution.files if target.is_absent(join(str(location), name))]
    # conda and the systems' packages move libraries, and leave the record of the wheel that they were made from.
    return [] if missing and is_repackaged(site, distribution) else missing


def is_repackaged(site: Site, distribution: Distribution) -> bool:
    """Return whether conda or the system's package manager installed it."""
    return site.metadata_of(distribution, "INSTALLER").strip() in ("conda", "rpm", "debian")


def _distribution(target: Target, folder: Path) -> tuple[Distribution, set[str]] | None:
    """Return a distribution, and the top-level names that its record accounts for."""
    with target.noting() as met:
        text = target.read(folder / "METADATA") or target.read(folder / "PKG-INFO") or target.read(folder)
        record = "\n" + target.read(folder / "RECORD")
    fields = _FIELD.findall(text.partition("\n\n")[0])
    single = dict(reversed(fields))
    if met and not single:  # it is installed all the same, and its folder is NAME-VERSION.dist-info
        single = dict(zip(("Name", "Version"), folder.stem.split("-"), strict=False))
    if "Name" not in single or folder.name.startswith("~"):  # ~orch is what an interrupted pip leaves
        return None
    requires = [value.strip() for key, value in fields if key == "Requires-Dist"]
    name, version = normal(single["Name"]), single.get("Version", "").strip()
    tops = set(_TOP.findall(record))
    files = _recorded_files(target, record, tops)
    return Distribution(name, version, folder.parent, requires, files, met, metadata=folder), tops


def _recorded_files(target: Target, record: str, tops: set[str]) -> dict[str, RecordedFile]:
    """Return the shared libraries in a RECORD, and the __init__.py of a framework."""
    rows = [row for mark in target.system.library_marks for row in _rows(record, mark)]
    folders = [name for name in _FOLDERS if name.partition("/")[0] in tops]
    rows += [row for name in folders for row in _rows(record, f"\n{name}/__init__.py,")]
    return {
        name: RecordedFile(digest, int(length) if length.isdecimal() else None)
        for name, digest, length in (row.rsplit(",", 2) for row in rows if row.count(",") > 1)
        if target.system.is_library(name) or name.endswith("/__init__.py")
    }


def _rows(record: str, part: str) -> Iterator[str]:
    """Yield the lines that hold `part`. A RECORD may have 20,000, too many to split."""
    at = record.find(part)
    while at >= 0:
        end = record.find("\n", at + 1)
        if end < 0:
            end = len(record)
        yield record[record.rfind("\n", 0, at + 1) + 1 : end]
        at = record.find(part, end)


def _editable_folders(target: Target, location: Path, entries: list[str]) -> Iterator[Path]:
    """Yield the checkouts that setuptools names in a finder module instead of on sys.path."""
    for entry in entries:
        if entry.startswith("__editable__") and entry.endswith("_finder.py"):
            mapping = next((line for line in target.read_paths(location / entry) if line.startswith("MAPPING")), "")
            paths = (Path(path.replace("\\\\", "\\")) for path in re.findall(r": '([^']+)'", mapping))
            yield from (path.parent for path in paths if path.is_absolute())


def _add_loose_files(target: Target, location: Path, known: list[Distribution], entries: list[str]) -> None:
    """Add the shared objects that no record lists: checkouts, eggs, a distribution's own packages."""
    for entry in entries:
        top = entry.partition(".")[0]
        if not top.isidentifier() or top == "__pycache__":
            continue
        if target.system.is_library(entry):
            files = [entry]
        elif top == entry and _holds_modules(target, location / entry):
            files = list(_walk(target, location, entry))
        else:
            continue
        # An editable install has its metadata in one place and its files in another.
        named = (found for found in known if found.name == normal(top))
        owner = next((found for found in named if found.location == location or not found.files), None)
        if files and not owner:
            known.append(owner := Distribution(normal(top), "", location, [], {}))
        if owner:
            owner.files.update({(location / file).as_posix(): RecordedFile("", None) for file in files})


def _holds_modules(target: Target, folder: Path) -> bool:
    return any(name.endswith((".py", *target.system.library_marks)) for name in target.names(folder))


def _walk(target: Target, location: Path, top: str) -> Iterator[str]:
    # Environments, headers and build trees inside a checkout are not what Python imports.
    skipped = ("site-packages", "include", "build", "node_modules", "__pycache__")
    seen, folders = 0, [top]
    while folders and seen <= WALK_LIMIT:
        folder = folders.pop()
        entries = target.children(location / folder)
        seen += len(entries)
        for name, is_folder in entries.items():
            if is_folder and name not in skipped and not name.startswith("."):
                folders.append(join(folder, name))
            elif not is_folder and target.system.is_library(name):
                yield join(folder, name)
