"""uv and rattler, with the user's own index settings."""

import asyncio
import atexit
import contextlib
import os
import re
import sys
import tempfile
import time
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import msgspec

from ongpu import child, extras
from ongpu.frameworks import FRAMEWORKS
from ongpu.install import web
from ongpu.install.indexes import Index, binary_only, exact
from ongpu.model.errors import InstallError
from ongpu.targets import this_machine

if TYPE_CHECKING:
    from rattler import RepoDataRecord

_RESOLVE_LIMIT = 900
# How uv says that it got no answer, or was told not to ask.
_NO_NETWORK = re.compile(r"error sending request|[Nn]etwork (connectivity is|was) disabled")

T = TypeVar("T")


class UnreachableError(InstallError):
    """An index or a channel gave no answer."""


class Download(NamedTuple):
    version: str
    size: int | None  # None if its index does not tell


def require() -> None:
    extras.require("setup", "installing")


def index_answers(index: Index) -> bool:
    """Return whether the index has the framework, or is a mirror that wants the credentials which uv has."""
    return web.status(index.page(index.framework)) in (200, 401)


def pinned(lines: Sequence[str]) -> list[str]:
    """Return resolved requirements so that they take nothing else: `==1.0` would also take 1.0+cpu."""
    return [re.sub(r"^([\w.-]+)==(?!=)", r"\1===", line) for line in lines]


@contextlib.contextmanager
def constraint_options(lines: Sequence[str]) -> Iterator[list[str]]:
    """Yield the options that bound these packages' versions without asking for them."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "constraints.txt")
        file.write_text("\n".join(lines), encoding="utf-8")
        from_variable = os.environ.get("UV_CONSTRAINT", "").split()  # which the option overrides
        yield [f"--constraints={source}" for source in [file.as_uri(), *from_variable]] if lines else []


class Uv:
    """`uv pip` for one Python."""

    def __init__(self, python: str, version: str, index: Index | None = None, pages: Sequence[str] = ()) -> None:
        """`pages` are single packages' pages on further indexes."""
        from ongpu.install.pip_settings import pip_options

        self._options = ["--python", python, *pip_options()]
        self._index = index
        # One that wants a login is left to the user's own settings, since uv gives up at a page that it cannot read.
        self._pages = [page for page in pages if web.status(page) == 200]
        self._options += [f"--only-binary={name}" for name in binary_only(version)]

    def install(self, lines: Sequence[str], *options: str, variables: Mapping[str, str] | None = None) -> None:
        """Install, with uv's own progress on standard error. `variables` take the place of this process's."""
        arguments = [*self._options, *self._links(lines), *options, "-r", "-"]
        _attached("pip install", arguments, _requirements(lines), variables)

    def fetch(self, lines: Sequence[str], *options: str) -> None:
        """Install, and print nothing."""
        self._ask("install", [*options, "-r", "-"], lines)

    def changes(self, lines: Sequence[str], *options: str) -> tuple[list[str], list[str]]:
        """Return what installing would add, as requirements, and the names of what it would remove."""
        text = self._ask("install", ["--dry-run", *options, "-r", "-"], lines).err
        added = [
            re.sub(r"==\S+ \(from (.+)\)", r" @ \1", line) for line in re.findall(r"^ [+~] (.+)", text, re.MULTILINE)
        ]
        return added, re.findall(r"^ [-~] ([\w.-]+)", text, re.MULTILINE)

    def resolve(self, lines: Sequence[str], *options: str) -> list[dict[str, Any]]:
        """Return the packages of a lock file for these requirements."""
        text = self._ask("compile", ["--format", "pylock.toml", *options, "-"], lines).out
        packages: list[dict[str, Any]] = msgspec.toml.decode(text).get("packages", [])
        return packages

    def downloads(self, lines: Sequence[str]) -> dict[str, Download]:
        """Return the version and the size of each of these packages. What uv has cached is not fetched again."""
        packages = self.resolve(lines, "--no-deps")
        return {package["name"]: Download(package.get("version", ""), self._size(package)) for package in packages}

    def _size(self, package: dict[str, Any]) -> int | None:
        file = next(iter(package.get("wheels", [])), None) or package.get("sdist") or package.get("archive") or {}
        if "size" in file:
            return int(file["size"])
        if "path" in file:
            return this_machine().size(file["path"])
        return web.size(file["url"], self._index.url if self._index else "") if "url" in file else None

    def _links(self, lines: Sequence[str]) -> list[str]:
        """Return the options that offer the framework's own packages from its index, and nothing else of it."""
        pages = list(self._pages)
        if self._index:
            framework = FRAMEWORKS[self._index.framework]
            others = self._index.packages([*framework.companions, *lines])
            # uv gives up at a page that is not there, and a bucket of files says that with 403.
            own = [self._index.page(name) for name in others if name != framework.name]
            pages += [self._index.page(framework.name), *(page for page in own if web.status(page) not in (403, 404))]
        if not pages:
            return []
        from_variable = filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))  # which the option overrides
        return [f"--find-links={link}" for link in dict.fromkeys([*pages, *from_variable])]

    def _ask(self, verb: str, arguments: list[str], lines: Sequence[str]) -> child.Result:
        command = [_uv(), "pip", verb, "--color", "never", *self._options, *self._links(lines), *arguments]
        result = child.run(command, _RESOLVE_LIMIT, feed=_requirements(lines))
        if result.code != 0 and _NO_NETWORK.search(" ".join(result.err.split())):
            raise UnreachableError("uv could not reach the package index", result.err)
        if result.code != 0:
            raise InstallError("uv could not resolve the packages", result.err)
        return result


def _attached(
    command: str, arguments: list[str], feed: bytes = b"", variables: Mapping[str, str] | None = None
) -> None:
    code, output = child.attached([_uv(), *command.split(), *arguments], feed, variables)
    if code:
        raise InstallError(f"uv {command} failed", output)


def create_venv(prefix: Path) -> None:
    _attached("venv", ["--quiet", "--allow-existing", "--no-project", "--python", sys.executable, str(prefix)])


def _uv() -> str:
    import uv

    return uv.find_uv_bin()


def _requirements(lines: Sequence[str]) -> bytes:
    return "\n".join(exact(lines)).encode()


def conda_solve(
    specs: Sequence[str], alone: bool = False, elsewhere: tuple[str, str] | None = None
) -> "list[RepoDataRecord]":
    """Return the packages; with `alone`, without dependencies, as a toolkit needs none that a machine lacks.

    `elsewhere` is another machine's conda platform and glibc.
    """
    from rattler import BuildString, Gateway, GenericVirtualPackage, PackageName, Subdir, Version, VirtualPackage, solve
    from rattler.exceptions import GatewayError

    try:
        gateway, platforms = Gateway.from_config(_conda_config()), None
        # The caller has chosen the CUDA, perhaps for another machine, so the driver here must not rule it out.
        detected = (package.into_generic() for package in VirtualPackage.detect())
        system = [package for package in detected if package.name.normalized != "__cuda"]
        if elsewhere:
            platforms = [Subdir(cast(Any, elsewhere[0])), Subdir("noarch")]
            traits = {"__unix": "0", "__linux": "4", "__glibc": elsewhere[1]}
            system = [
                GenericVirtualPackage(PackageName(name), Version(traits[name]), BuildString("0")) for name in traits
            ]
        records = _awaited(solve(["conda-forge"], list(specs), gateway, platforms, virtual_packages=system))
    except GatewayError as error:
        raise UnreachableError("conda-forge could not be reached", str(error)) from None
    except Exception as error:  # rattler's errors share no base class
        raise InstallError(f"conda-forge could not supply {' '.join(specs)}", str(error)) from None
    names = {re.split("[=<> ]", spec)[0] for spec in specs}
    return [record for record in records if not alone or record.name.normalized in names]


def _awaited(call: Coroutine[Any, Any, T]) -> T:
    """Return the result of one of rattler's calls."""
    atexit.unregister(_let_rattler_finish)
    atexit.register(_let_rattler_finish)
    return asyncio.run(call)


def _let_rattler_finish() -> None:
    """Its thread may still be inside Python after it has given a result, and crashes if Python ends meanwhile."""
    time.sleep(0.2)


def conda_install(records: "list[RepoDataRecord]", prefix: Path, platform: str | None = None) -> None:
    """Install the packages. For another machine's `platform`, it shows no progress."""
    from rattler import Subdir, install

    try:
        _awaited(
            install(
                records,
                prefix,
                platform=Subdir(cast(Any, platform)) if platform else None,
                show_progress=sys.stderr.isatty() and not platform,
                execute_link_scripts=False,
                # Its folder there is not known, and this makes its OpenSSL trust that machine's /etc/ssl.
                alternative_target_prefix="/etc" if platform else None,
                config=_conda_config(),
            )
        )
    except Exception as error:
        raise InstallError("the packages from conda-forge could not be installed", str(error)) from None


def _conda_config() -> Any:
    from rattler import Config

    return Config.load_from_default_locations("pixi")
