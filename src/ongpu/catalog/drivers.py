"""Which driver a card should have, and each distribution's commands to install it.

The commands follow https://docs.nvidia.com/datacenter/tesla/driver-installation-guide/ and Ubuntu's own packages.
"""

from collections.abc import Iterable

import msgspec

from ongpu.catalog import cuda
from ongpu.model.actions import InstallDriver
from ongpu.model.findings import Remedy
from ongpu.model.snapshot import Host
from ongpu.model.versions import numbers, older

# The long-term branch: the only one that runs CUDA 13 and still drives Maxwell, Pascal and Volta.
RECOMMENDED = "580"
_REPOSITORY = "https://developer.download.nvidia.com/compute/cuda/repos"
_KEYRING = "cuda-keyring_1.1-1_all.deb"
_DOWNLOADS = "https://www.nvidia.com/drivers"
_APT = ("apt-get", "install", "-y")
_DNF = ("dnf", "install", "-y")
# NVIDIA's repository for Debian 13 starts at 590 (https://github.com/NVIDIA/cuda-repo-management/issues/38), which
# was a short-lived branch. 595 is its first production branch.
_FIRST_FOR_DEBIAN_13 = "590"
_PRODUCTION_FOR_DEBIAN_13 = "595"
# Ubuntu puts the branch in the package's name, and does not package every branch. Later ones are not confirmed.
_LAST_FOR_UBUNTU = "610"


class DriverChoice(msgspec.Struct, frozen=True):
    branch: str
    open: bool

    def __str__(self) -> str:
        flavour = " with the open kernel modules" if self.open else " with the proprietary kernel modules"
        return f"driver {self.branch}{flavour if numbers(self.branch) >= (515,) else ''}"


def choose(capabilities: Iterable[str | None], at_least: str | None = None) -> DriverChoice:
    """Return one driver for all the cards. Where none serves them all, the newest card wins."""
    rows = [row for row in map(cuda.generation, capabilities) if row]
    floor = max(filter(None, [at_least, *(row.first_driver for row in rows)]), key=numbers, default=None)
    limits = [row.last_driver for row in rows if row.last_driver and not older(row.last_driver, floor)]
    branch = min(limits, key=numbers, default=max(RECOMMENDED, floor or "", key=numbers))
    # The open modules start at Turing, and Blackwell has no others.
    return DriverChoice(branch, not limits or any(row.name == "Blackwell" for row in rows))


def described(host: Host, choice: DriverChoice) -> str:
    """Return the words for that driver on this system. Windows has one kind, and many numbers in each branch."""
    if host.system != "Windows":
        return str(choice)
    return f"driver {choice.branch} or newer" if choice.open else f"a driver of the {choice.branch} branch"


def install(host: Host, choice: DriverChoice) -> Remedy:
    """Return how to install that driver on this system."""
    if host.system == "Windows":
        driver = described(host, choice)
        text = f"Install {driver} from {_DOWNLOADS} or with the NVIDIA app, then restart Windows."
        return Remedy(text, actions=[InstallDriver(driver)])
    own_driver = not host.wsl and not host.container
    if (
        own_driver
        and _is_debian(host)
        and _major(host) == 13
        and choice.open
        and older(choice.branch, _FIRST_FOR_DEBIAN_13)
    ):
        choice = DriverChoice(_PRODUCTION_FOR_DEBIAN_13, open=True)
    commands = _commands(host, choice) if own_driver else []
    with_sudo = [["sudo", *command] for command in commands]
    return Remedy(_advice(host, choice, bool(commands)), with_sudo, actions=[InstallDriver(str(choice), commands)])


def _advice(host: Host, choice: DriverChoice, has_commands: bool) -> str:
    if host.wsl:
        return (
            f"Install NVIDIA's driver {choice.branch} in Windows, then run `wsl --shutdown` there. "
            "Never install a Linux driver inside WSL."
        )
    if host.container:
        return f"Install {choice} on the host, not in this container."
    if has_commands:
        return f"Install {choice}, then reboot."
    if _is_debian(host) and _major(host) == 13 and choice.branch == RECOMMENDED:
        return (
            f"Install {choice} from {_DOWNLOADS}, then reboot. NVIDIA's repository for Debian 13 does not have it. "
            "Debian's own `nvidia-driver`, in non-free, is 550, which also runs most builds for CUDA 12."
        )
    return f"Install {choice} from your distribution or {_DOWNLOADS}, then reboot."


def _major(host: Host) -> int:
    """Return the distribution's major release, or 0 when it names none."""
    return next(iter(numbers(host.release)), 0)


def _is_debian(host: Host) -> bool:
    return "debian" in host.family and "ubuntu" not in host.family


def _commands(host: Host, choice: DriverChoice) -> list[list[str]]:
    """Return the commands that install this driver, or none where its packages are not known to exist."""
    major, legacy = _major(host), older(choice.branch, RECOMMENDED)
    if "ubuntu" in host.family:
        if host.family[0] == "ubuntu" and major < 22 and not legacy:
            return []  # its archive ends before this branch
        if older(_LAST_FOR_UBUNTU, choice.branch):
            return []
        return _apt_install(host, f"nvidia-driver-{choice.branch}{'-open' if choice.open else ''}")
    if _is_debian(host) and choice.branch == "470" and major in (11, 12):
        return _apt_install(host, "nvidia-tesla-470-driver")
    if legacy:
        return []
    if _is_debian(host) and (major == 12 or (major == 13 and not older(choice.branch, _FIRST_FOR_DEBIAN_13))):
        return _debian_commands(host, choice)
    if "amzn" in host.family:
        return _dnf_commands(host, choice, "amzn2023") if major >= 2023 else []
    if {"rhel", "centos"} & set(host.family) and major in (8, 9, 10):
        epel = f"https://dl.fedoraproject.org/pub/epel/epel-release-latest-{major}.noarch.rpm"  # for DKMS
        return [[*_DNF, epel], *_dnf_commands(host, choice, f"rhel{major}")]
    return []


def _apt_install(host: Host, package: str) -> list[list[str]]:
    return [["apt-get", "update"], [*_APT, f"linux-headers-{host.kernel}", package]]


def _repository(host: Host, system: str) -> str:
    return f"{_REPOSITORY}/{system}/{'sbsa' if host.machine == 'aarch64' else host.machine}"


def _package(choice: DriverChoice) -> str:
    return "nvidia-open" if choice.open else "cuda-drivers"


def _debian_commands(host: Host, choice: DriverChoice) -> list[list[str]]:
    keyring = f"/var/cache/apt/archives/{_KEYRING}"
    repository = _repository(host, f"debian{_major(host)}")
    return [
        ["curl", "-fsSL", "-o", keyring, f"{repository}/{_KEYRING}"],
        ["dpkg", "-i", keyring],
        *_apt_install(host, f"nvidia-driver-pinning-{choice.branch}"),
        [*_APT, _package(choice)],
    ]


def _dnf_commands(host: Host, choice: DriverChoice, system: str) -> list[list[str]]:
    plugins = ["dnf-plugins-core"]
    if system == "rhel10":  # it has no module streams, and versionlock is a package of its own
        plugins.append("python3-dnf-plugin-versionlock")
        pin = ["dnf", "versionlock", f"*nvidia*{choice.branch}*"]
    else:
        pin = ["dnf", "module", "switch-to", "-y", f"nvidia-driver:{choice.branch}-{'open' if choice.open else 'dkms'}"]
    return [
        [*_DNF, *plugins, f"kernel-devel-uname-r = {host.kernel}"],
        ["dnf", "config-manager", "--add-repo", f"{_repository(host, system)}/cuda-{system}.repo"],
        pin,
        [*_DNF, "--allowerasing", _package(choice)],
    ]
