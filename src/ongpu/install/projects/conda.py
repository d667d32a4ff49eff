"""conda's environment.yml: its conda packages, its `pip:` section, and the requirements files that this names."""

import copy
import re
from pathlib import Path

from ongpu.frameworks import FRAMEWORKS, released_with
from ongpu.install.indexes import is_own_address
from ongpu.install.projects import conda_specs, documents, standard
from ongpu.install.projects.pins import Dependency, ProjectFix, public_url
from ongpu.install.projects.yaml_lists import YamlText, quoted
from ongpu.model.errors import InstallError
from ongpu.model.locks import BUILD_LABEL
from ongpu.model.projects import Project

_CONDA, _PIP = ("dependencies",), ("dependencies", "pip")
_INCLUDE = re.compile(r"(?:-r|--requirement|-c|--constraint)[ =]*(?:file:)?(.+)")
_INDEX = re.compile(r"(?:-i|--index-url|--extra-index-url|-f|--find-links)[ =]*(\S+)")
_LABELLED = re.compile(rf"/({BUILD_LABEL})(/|$)")  # a folder for one kind of build, on anyone's index


def edit(project: Project, fix: ProjectFix) -> dict[Path, str]:
    """Return the new text of environment.yml, and of the files that it includes."""
    yaml = YamlText(documents.read_text(project.manifest), project.manifest)
    for_others = _revise_conda(yaml, fix)
    # Whose an index is depends on the others, so a first pass over a copy of the fix gathers them all.
    survey = _PipEditor(copy.deepcopy(fix), set())
    for item in filter(None, yaml.items(*_PIP)):
        survey.revised(item, project.root)
    urls = [index[1] for index in map(_INDEX.fullmatch, survey.seen) if index]
    editor = _PipEditor(fix, _serving_other_builds(urls, fix))
    for position, line in reversed(list(enumerate(yaml.items(*_PIP)))):
        if line:
            yaml.replace(_PIP, position, editor.revised(line, project.root))
    added = for_others + [standard.with_label(pin).line(fix.scope.here) for pin in fix.take_undeclared()]
    added += [line for line in _links(fix.declared_pins()) if line not in editor.seen]
    if added and yaml.has(*_PIP):
        yaml.append(_PIP, added)
    elif added:
        if "pip" not in (conda_specs.dependency_of(spec).name for spec in yaml.items(*_CONDA) if spec):
            yaml.append(_CONDA, ["pip"])
        yaml.add_list(_CONDA, "pip", added)
    return {project.manifest: yaml.text} | editor.texts


def lines_for(pins: list[Dependency], conda: list[Dependency], python: str) -> str:
    """Return an environment.yml."""
    lines = ["channels:", f"  - {conda_specs.CHANNEL}", "dependencies:", f"  - python={python}"]
    lines += [f"  - {_spec(one)}" for one in conda]
    wheels = [*_links(pins), *(standard.with_label(pin).line() for pin in pins)]
    if wheels:
        lines += ["  - pip", "  - pip:", *(f"      - {quoted(line)}" for line in wheels)]
    return "\n".join(lines) + "\n"


def _revise_conda(yaml: YamlText, fix: ProjectFix) -> list[str]:
    """Edit the conda packages. Return the lines for pip that give other machines those which have moved there."""
    missing = conda_specs.wanted(fix.conda)
    for_others: list[str] = []
    for position, spec in reversed(list(enumerate(yaml.items(*_CONDA)))):
        if not spec:
            continue
        declared = conda_specs.dependency_of(spec)
        wheel = conda_specs.wheel_for(declared.name, fix)
        missing.pop(declared.name, None)
        if wheel is not None:
            conda_specs.note_move(declared, spec, fix)
            is_last = len(yaml.items(*_CONDA)) == 1  # YAML has no empty list in the block style
            yaml.replace(_CONDA, position, ["pip"] if is_last else [])
            if wheel:
                fix.optional.discard(wheel)
                for_others.insert(0, declared._replace(name=wheel).line(fix.scope.elsewhere))
        elif (revised := conda_specs.revised(declared, spec, fix)) != declared:
            channel, separator, _ = spec.rpartition("::")
            yaml.replace(_CONDA, position, [channel + separator + _spec(revised)])
    has_channel = any(conda_specs.CHANNEL in channel for channel in yaml.items("channels") if channel)
    yaml.append(
        _CONDA, [_spec(one) if has_channel else f"{conda_specs.CHANNEL}::{_spec(one)}" for one in missing.values()]
    )
    return for_others


class _PipEditor:
    """Edits lines for pip, and the files that they include."""

    def __init__(self, fix: ProjectFix, faulty_indexes: set[str]) -> None:
        self.texts: dict[Path, str] = {}
        self.seen: set[str] = set()
        self._fix, self._faulty_indexes = fix, faulty_indexes

    def revised(self, line: str, folder: Path) -> list[str]:
        """Return the lines that take a line's place."""
        fix = self._fix
        self.seen.add(line)
        if included := _INCLUDE.fullmatch(line):
            self._revise_file((folder / included[1].strip("\"' ")).resolve())
        elif (index := _INDEX.fullmatch(line)) and index[1] in self._faulty_indexes:
            fix.note(f"`{public_url(index[1])}` serves the build that is the fault here, so it goes.")
            return []
        requirement, hashed, _ = line.partition(" --hash")
        lines = standard.revised_lines(requirement, fix, labelled=True)
        if lines == [requirement]:
            return [line]
        if hashed:
            raise InstallError(f"`{requirement.strip()}` is pinned with hashes, and its build must change")
        return lines

    def _revise_file(self, path: Path) -> None:
        if path in self.texts or not path.is_file():
            return
        text = self.texts[path] = documents.read_text(path)

        def revise(match: re.Match[str]) -> str:
            indent, body, comment = match[1], match[2], match[3] or ""
            line = " ".join(body.replace("\\\n", " ").split())
            lines = self.revised(line, path.parent)
            if lines == [line]:
                return match[0]
            first, *rest = lines or [""]
            return "\n".join([indent + first + body[len(body.rstrip()) :] + comment, *rest])

        # A comment starts after white space, and a backslash continues a line.
        self.texts[path] = re.sub(r"^([ \t]*)([^\s#](?:\\\n|(?<=\S)#|[^\n#])*)(#.*)?", revise, text, flags=re.MULTILINE)


def _serving_other_builds(urls: list[str], fix: ProjectFix) -> set[str]:
    """Return the addresses in a pinned framework's own index that are for other builds than the fix's.

    Other projects name their folders in the same way. So an unknown address counts only if its folder alone can have
    served the installed build, and is not named for another package.
    """
    folders = {url: match for url in urls if (match := _LABELLED.search(url))}
    others = {name for name in fix.installed if not released_with(name)}
    found = set()
    for framework in filter(fix.moves, FRAMEWORKS):
        found |= {url for url in folders if is_own_address(framework, url)}
        label = fix.installed.get(framework, "").partition("+")[2]
        possible = [url for url in folders if folders[url][1] == label and others.isdisjoint(url.lower().split("/"))]
        if len({url[: folders[url].start()] for url in possible}) == 1:
            found.update(possible)
    return {url for url in found if not fix.index or folders[url][1] != fix.index.label}


def _links(pins: list[Dependency]) -> list[str]:
    """Return an option for each package's page. As an extra index, it would serve every other package that it has."""
    return [f"--find-links {public_url(pin.own_index.page(pin.name))}" for pin in pins if pin.own_index]


def _spec(dependency: Dependency) -> str:
    return dependency.name + re.sub(r"^==([\d.]+)\.\*$", r"=\1", dependency.range_text)
