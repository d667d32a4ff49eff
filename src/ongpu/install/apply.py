"""The back end that carries a plan out: fetch everything into a stage first, then move it in under the journal."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from ongpu import files
from ongpu.checks.copies import missing_links
from ongpu.install import engines, portable, preload
from ongpu.install.in_use import require_unused
from ongpu.install.journal import Journal
from ongpu.install.planner import Change
from ongpu.install.records import files_by_distribution, metadata_folders
from ongpu.install.resolution import ResolvedChange, toolkit_folder
from ongpu.model.errors import InstallError
from ongpu.model.snapshot import Environment, Snapshot
from ongpu.probe.machine import take_snapshot
from ongpu.probe.preloads import read_manifest

_MANY_FILES = 1000  # moving these takes long enough to notice on Windows or a network disk


def apply(
    change: Change,
    steps: list[str],
    resolved: ResolvedChange,
    snapshot: Snapshot,
    stage_more: Callable[[Path], None] = lambda stage: None,
    progress: Callable[[str], None] = lambda line: None,
) -> Journal:
    """Return the open journal, for the caller to finish once it has checked the outcome.

    Any failure or Ctrl-C puts everything back. After a kill, the next run does. `stage_more` adds to the stage.
    """
    environment = snapshot.environment
    require_unused(_files_of(resolved, environment))  # before the download; the journal asks again as it moves them
    journal = Journal.begin(Path(environment.prefix), steps)
    with journal.undone_on_error():
        _fetch(change, resolved, environment, journal.stage)
        stage_more(journal.stage)
        if metadata_folders(environment.site_folders) != resolved.installed:
            raise InstallError("packages were installed or removed here after the plan was made")
        leaving = _files_of(resolved, environment)
        if len(leaving) >= _MANY_FILES:  # the installer has just said that it is done
            progress(f"Moving {len(leaving):,} old files aside, and the new ones in.")
        journal.move_out(leaving)
        journal.move_in()
        if resolved.project and resolved.project.files:
            journal.edit_project(resolved.project.files, resolved.project.project.install_command)
        if change.make_findable:
            _make_findable(change.make_findable, snapshot, journal)
    return journal


def _fetch(change: Change, resolved: ResolvedChange, environment: Environment, stage: Path) -> None:
    if resolved.add or resolved.private:
        uv = engines.Uv(environment.python, environment.version, change.parts.index, resolved.pages)
        if resolved.add:
            lines = [
                " --hash=".join([pin, *resolved.hashes.get(line, ())])
                for line, pin in zip(resolved.add, engines.pinned(resolved.add), strict=True)
            ]
            uv.install(lines, "--no-deps", "--prefix", str(stage))
        for folder, line in resolved.private.items():
            uv.install(engines.pinned([line]), "--no-deps", "--target", str(stage / folder))
    if resolved.project and (installer := resolved.project.project.installer_mark):
        site = Path("Lib" if environment.system == "Windows" else "lib*/python*", "site-packages")
        for mark in stage.glob(f"{site.as_posix()}/*.dist-info/INSTALLER"):
            files.replace(mark, installer.encode())
    if resolved.conda:
        engines.conda_install(resolved.conda, stage / toolkit_folder(resolved.conda))


def _files_of(resolved: ResolvedChange, environment: Environment) -> list[Path]:
    """Return the files of all that is removed, but for those that another distribution owns too."""
    distributions = resolved.remove
    owned = files_by_distribution(environment.site_folders) if distributions else {}
    kept = {path for name, paths in owned.items() if name not in distributions for path in paths}
    paths = [Path(path) for name in distributions for path in owned.get(name, ()) if path not in kept]
    paths = [path for path in resolved.displaced if str(path) not in kept] + paths
    inside = (path for path in paths if path.is_relative_to(environment.prefix))
    return [path for path in inside if path.is_symlink() or not path.is_dir()]


def _make_findable(builds: list[str], before: Snapshot, journal: Journal) -> None:
    site = Path(before.environment.site_folders[0])
    # A library that is found at last may turn out to need another.
    for _ in range(3):
        known = read_manifest(site)
        snapshot = snapshot_during_change(before)
        manifest = preload.extended_manifest(known, site, snapshot, builds)
        has_new_links = _stage_links(builds, snapshot.environment, journal)
        if manifest == known and not has_new_links:
            return
        preload.write(journal.stage / site.relative_to(journal.prefix), manifest)
        portable.stage_site_import(before.environment, journal.stage)
        journal.move_in()


def _stage_links(builds: list[str], environment: Environment, journal: Journal) -> bool:
    """Return whether any link was staged. A library that is loaded already does not answer to a shorter name."""
    chosen = [build for build in environment.builds if build.name in builds]
    links = {Path(path): copy.path for build in chosen for path, copy in missing_links(environment, build).items()}
    for link, file in links.items():
        staged = journal.stage / link.relative_to(journal.prefix)
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.symlink_to(os.path.relpath(file, link.parent) if Path(file).is_relative_to(journal.prefix) else file)
    return bool(links)


def snapshot_during_change(before: Snapshot) -> Snapshot:
    """Return the environment as it is now, without the marks of the command that is changing it."""
    snapshot = take_snapshot(before.environment.python, before.driver)
    return replace(snapshot, environment=replace(snapshot.environment, unfinished=[]))
