"""What must become true for a finding to go away. Checks say it; the planner in `install` works out how."""

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from ongpu.model.snapshot import Package


class _Action(Struct, frozen=True, tag=True):
    pass


class Install(_Action, frozen=True):
    requirements: list[str]
    replaces: list[str] = []  # distributions that go first, even if they meet the requirements
    index: str | None = None  # the label of a framework's own index, such as cu126
    advice_only: bool = False  # `fix` leaves it to the user, since it may not help
    repairs: bool = False  # it changes parts of the build itself, though it removes none by name


class Remove(_Action, frozen=True):
    distributions: list[str]


class ReplaceBuild(_Action, frozen=True):
    """A published build that fits the card and the driver takes the place of this one."""

    build: str


class Rebuild(_Action, frozen=True):
    """The same release is compiled again from source."""

    build: str
    purpose: str  # continues "compile it again, "


class UseToolchain(_Action, frozen=True):
    """The build, which compiles at run time, calls an nvcc and a host compiler that fit."""

    build: str


class AddLibraries(_Action, frozen=True):
    """NVIDIA's libraries of these file names are installed, and the build finds them."""

    build: str
    names: list[str]


class MakeFindable(_Action, frozen=True):
    """The build loads copies of its libraries that are on this machine already."""

    build: str


class MakeToolsFindable(_Action, frozen=True):
    """The build uses the libdevice and the ptxas of a wheel that is installed already."""

    build: str


class InstallDriver(_Action, frozen=True):
    description: str
    commands: list[list[str]] = []  # for root; none where the driver is not this system's to install


class Manual(_Action, frozen=True):
    """Only a person can do this."""

    text: str


Action = (
    Install
    | Remove
    | ReplaceBuild
    | Rebuild
    | UseToolchain
    | AddLibraries
    | MakeFindable
    | MakeToolsFindable
    | InstallDriver
    | Manual
)


def reinstall(packages: list["Package"]) -> Install:
    """Return the action that installs the same releases again."""
    pins = [f"{package.name}=={package.version}" for package in packages]
    return Install(pins, [package.name for package in packages])


def same_release_for(name: str, version: str, label: str, advice_only: bool = False) -> Install:
    """Return the action that takes a companion's release from one folder, such as cu126, of its framework's index."""
    return Install([f"{name}=={version.partition('+')[0]}+{label}"], [name], label, advice_only=advice_only)
