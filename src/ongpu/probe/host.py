"""What the operating system says about NVIDIA hardware, whether or not a driver works."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from ongpu.catalog.vendors import BY_PCI_ID
from ongpu.frameworks import KNOWN
from ongpu.model.snapshot import Host, PciCard, Vendor
from ongpu.targets import Target, this_machine
from ongpu.targets.paths import basename

# The only variables that a snapshot keeps.
VARIABLES = (
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES",
    "LD_LIBRARY_PATH", "LD_PRELOAD", "GLIBC_TUNABLES", "CUDA_HOME", "CUDA_PATH",
    *(name for framework in KNOWN.values() for name in framework.variables.read),
)  # fmt: skip


def probe_host(target: Target | None = None) -> Host:
    target = target or this_machine()
    variables = {name: target.variables[name] for name in VARIABLES if name in target.variables}
    info, top = target.info(), target.system_root
    if info.name != "Linux":  # the rest is in Linux's files
        title, pci = f"{info.name} {info.release}".strip(), target.pci_cards()
        host = Host(info.name, info.machine, info.kernel, title, release=info.release, pci=pci, variables=variables)
        return replace(host, other_gpus=_vendors(target.gpu_vendor_ids()) if pci == [] else [])
    kernel = target.read(top / "proc/sys/kernel/osrelease").strip() or info.kernel
    release = dict(re.findall(r'^(\w+)="?(.*?)"?$', target.read(top / "etc/os-release"), re.MULTILINE))
    module = target.read(top / "proc/driver/nvidia/version")
    stated = module or f" {target.read(top / 'sys/module/nvidia/version')} "
    version = re.search(r"\s(\d{3,}\.\d+(?:\.\d+)?)\s", stated)
    ec2, instance_type = _ec2(target)
    pci = _pci_cards(target)
    return Host(
        machine=info.machine,
        kernel=kernel,
        distribution=release.get("PRETTY_NAME", ""),
        family=f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split(),
        release=release.get("VERSION_ID", ""),
        glibc=info.glibc,
        container=_in_container(target),
        wsl=_wsl_version(kernel),
        secure_boot=_secure_boot(target),
        pci=pci,
        other_gpus=_vendors(_gpu_vendor_ids(target)) if pci == [] else [],
        module_version=version and version[1],
        module_open="Open Kernel" in module if module else None,
        module_installed=None if version else _module_installed(target, kernel),  # slow, and only then of use
        locked_devices=_locked_devices(target),
        variables=variables,
        ec2=ec2,
        instance_type=instance_type,
        slurm_job=_slurm_job(target.variables),
    )


def _wsl_version(kernel: str) -> int | None:
    if "microsoft" not in kernel.lower():
        return None
    return 1 if kernel.endswith("-Microsoft") else 2


def _module_installed(target: Target, kernel: str) -> bool | None:
    modules = target.read(target.system_root / "lib/modules" / kernel / "modules.dep")
    return bool(re.search(r"/nvidia(-current|-open|-current-open)?\.ko", modules)) if modules else None


def _locked_devices(target: Target) -> list[str]:
    folder = target.system_root / "dev"
    names = [name for name in target.names(folder) if re.fullmatch(r"nvidia(ctl|-uvm|\d+)", name)]
    return [f"/dev/{name}" for name in names if not target.may_read_and_write(folder / name)]


def _slurm_job(variables: Mapping[str, str]) -> Literal["with-gpus", "without-gpus"] | None:
    """Return whether Slurm gave this job GPUs on this node, or None outside a job. It sets these only if it did."""
    if not variables.get("SLURM_JOB_ID"):
        return None
    given = any(variables.get(name) for name in ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))
    return "with-gpus" if given else "without-gpus"


def _ec2(target: Target) -> tuple[bool, str | None]:
    """Return whether this is EC2, and the instance type. Nitro's firmware names the type; Xen only signs its BIOS."""
    dmi = target.system_root / "sys/class/dmi/id"
    if target.read(dmi / "sys_vendor").strip() == "Amazon EC2":
        product = target.read(dmi / "product_name").strip()
        return True, product if re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", product) else None
    return target.read(dmi / "bios_version").strip().endswith(".amazon"), None


def _in_container(target: Target) -> bool:
    markers = (".dockerenv", "run/.containerenv", ".singularity.d", "run/secrets/kubernetes.io")
    if any(target.exists(target.system_root / name) for name in markers):
        return True
    groups = target.read(target.system_root / "proc/1/cgroup")
    return any(name in groups for name in ("docker", "kubepods", "lxc"))


def _secure_boot(target: Target) -> bool | None:
    value = target.read(target.system_root / "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
    return value.endswith("\x01") if value else None


def _pci_cards(target: Target) -> list[PciCard] | None:
    """Return NVIDIA's display and 3D controllers, or None where no PCI device is listed at all."""
    folder = target.system_root / "sys/bus/pci/devices"
    slots = [folder / name for name in target.names(folder)]
    if not slots:
        return None
    return [_pci_card(target, slot) for slot in slots if _is_nvidia_card(target, slot)]


def _gpu_vendor_ids(target: Target) -> list[str]:
    """Return the vendor of each display controller, and of each of AMD's accelerators, which have their own class."""
    folder = target.system_root / "sys/bus/pci/devices"
    slots = [folder / name for name in target.names(folder)]
    devices = [(target.read(slot / "vendor").strip().removeprefix("0x"), target.read(slot / "class")) for slot in slots]
    return [vendor for vendor, kind in devices if kind.startswith("0x03") or (vendor, kind[:4]) == ("1002", "0x12")]


def _vendors(ids: list[str]) -> list[Vendor]:
    return [vendor for number, vendor in BY_PCI_ID.items() if number in ids]


def _is_nvidia_card(target: Target, slot: Path) -> bool:
    return target.read(slot / "vendor").strip() == "0x10de" and target.read(slot / "class").startswith("0x03")


def _pci_card(target: Target, slot: Path) -> PciCard:
    driver = target.link_target(slot / "driver")
    return PciCard(target.read(slot / "device").strip().removeprefix("0x"), basename(driver) if driver else None)
