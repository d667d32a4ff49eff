"""The files that go to an instance: those that git does not ignore, less anything that looks like a credential."""

import gzip
import hashlib
import os
import re
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from ongpu import child
from ongpu.aws.steps import LOGS
from ongpu.model.errors import InputError
from ongpu.model.secrets import SHAPES
from ongpu.model.words import size

_SECRET_FOLDERS = {".aws", ".ssh", ".gnupg", ".kube", ".docker", ".azure", ".kaggle", ".secrets", "secrets"}
_SECRET_NAME = re.compile(
    r"\.env(\.(?!example$|sample$|template$).*)?|.*\.env|\.envrc|[._]netrc|\.pypirc|\.npmrc|\.pgpass|\.boto|\.s3cfg"
    r"|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(pem|key|p12|pfx|ppk|jks|tfstate|tfvars)|kaggle\.json"
    r"|(.*[._-])?(credentials|secrets?|accesskeys)(\.(csv|json|ya?ml|toml|ini|txt))?|rootkey\.csv|\.?token",
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile("|".join(SHAPES).encode())
_READ = 1 << 18  # of each file, in looking for those
# A folder with one of these is an environment or an earlier run's results, whatever its name.
_NOT_SOURCE = ("pyvenv.cfg", "conda-meta", LOGS)


class ProjectFiles(NamedTuple):
    top: Path
    files: list[str]
    withheld: dict[str, str]  # and why
    bytes: int
    digest: str

    def __str__(self) -> str:
        count = "1 file" if len(self.files) == 1 else f"{len(self.files)} files"
        mib = self.bytes / 2**20
        return f"{count} ({size(mib)})" if mib >= 1 else count


def survey(top: Path) -> ProjectFiles:
    """Return the files of a folder that would be copied, and those that are left out as unsafe."""
    if top in (Path(os.path.expanduser("~")).resolve(), Path(top.anchor)):
        raise InputError(f"`{top}` is too wide a folder to copy to an instance", "Run this in the project's folder.")
    if not shutil.which("git"):
        raise InputError("git is needed, to tell which files are ignored", "Install git. No repository is needed.")
    files, withheld, total, digest = [], {}, 0, hashlib.sha256()
    skipped: dict[PurePosixPath, bool] = {}
    for name in sorted(set(_unignored(top))):
        path, folders = top / name, list(PurePosixPath(name).parents)[:-1]
        for folder in folders:
            if folder not in skipped:
                skipped[folder] = not _is_source(top / folder)
        if any(skipped[folder] for folder in folders) or not os.path.lexists(path):
            continue
        if why := _why_withheld(top, name):
            withheld[name] = why
            continue
        facts = path.lstat()
        files.append(name)
        total += facts.st_size
        digest.update(os.fsencode(f"{name}\0{facts.st_size}\0{facts.st_mtime_ns}\0"))
    return ProjectFiles(top, files, withheld, total, digest.hexdigest())


def write_archive(project: ProjectFiles, stream: IO[bytes]) -> None:
    with (
        gzip.GzipFile(fileobj=stream, mode="wb", compresslevel=1) as packed,
        tarfile.open(fileobj=packed, mode="w|") as archive,
    ):
        for name in project.files:
            archive.add(project.top / name, name, recursive=False)


def _is_source(folder: Path) -> bool:
    if folder.name == "__pycache__" or folder.is_symlink():
        return False
    return not any((folder / mark).exists() for mark in _NOT_SOURCE)


def _why_withheld(top: Path, name: str) -> str | None:
    """Return why a file must not be copied, or None."""
    path, parts = top / name, PurePosixPath(name).parts
    if _SECRET_FOLDERS & set(parts[:-1]) or _SECRET_NAME.fullmatch(parts[-1]):
        return "named like a credential"
    try:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):  # it travels as a link, so what it points to never does
            inside = not os.path.isabs(os.readlink(path)) and Path(os.path.realpath(path)).is_relative_to(top)
            return None if inside else "a link out of the project"
        if not stat.S_ISREG(mode):
            return "not a plain file"
        with path.open("rb") as file:
            start = file.read(_READ)
    except OSError as error:
        return f"unreadable: {error.strerror}"
    # The pattern is slow, and data sets are many files that it cannot match.
    return "holds a key or a token" if b"\0" not in start[:1024] and _SECRET_TEXT.search(start) else None


def _unignored(top: Path) -> Iterator[str]:
    """Yield the names of the files that git does not ignore, whether or not there is a repository."""
    found = _git(top, "rev-parse", "--git-dir", check=False)
    with tempfile.TemporaryDirectory() as scratch:
        where = []
        if "not a git repository" in found.err:  # an empty one elsewhere still makes git read .gitignore
            _git(top, "init", "--quiet", "--bare", scratch)
            where = [f"--git-dir={scratch}", "--work-tree=."]
        listing = [*where, "ls-files", "-z", "--exclude-standard", "--cached"]
        names = set(_git(top, *listing, "--others").out.split("\0"))
        ignored = set(_git(top, *listing, "--ignored").out.split("\0"))
    for name in (name.rstrip("/") for name in names - ignored if name):
        if "\ufffd" in name and not os.path.lexists(top / name):
            raise InputError(f"the name of `{name}` is not UTF-8", "Rename it, or add it to .gitignore.")
        if (top / name).is_symlink() or not (top / name).is_dir():
            yield name
        elif (top / name / ".git").exists():  # a submodule, or a clone inside this one
            yield from (f"{name}/{inner}" for inner in _unignored(top / name))


def _git(top: Path, *arguments: str, check: bool = True) -> child.Result:
    done = child.run(["git", "-C", top, *arguments], 300, {**os.environ, "LC_ALL": "C"})
    if check and done.code != 0:
        raise InputError(f"git cannot list the files of `{top}`: {done.err.strip()[:300] or done.ending}")
    return done
