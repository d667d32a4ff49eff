"""Why CUDA offers no GPU on Linux."""

from ongpu.catalog import cuda
from ongpu.checks.cards import pci_cards
from ongpu.checks.driver_errors import (
    CUDA_BAD_DEVICE,
    CUDA_COMPAT,
    CUDA_ECC,
    CUDA_MISMATCH,
    CUDA_NO_DEVICE,
    CUDA_NOT_READY,
    CUDA_STUB,
    CUDA_UNKNOWN,
    NVML_BLOCKED,
    NVML_MISMATCH,
    NVML_NO_PERMISSION,
    NVML_NOT_LOADED,
    NVML_UNKNOWN,
    busy,
    card_fault,
    card_names,
    driver_error,
    driver_install,
    hidden,
    lost,
    mig,
    misfit_driver,
)
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Snapshot
from ongpu.model.systems import LINUX
from ongpu.model.words import listed

KERNEL_LOG = list(LINUX.kernel_log)
STUB_REMEDY = Remedy("Take the stubs folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d; it is for linking only.")


def hung(snapshot: Snapshot) -> Finding | None:
    states = (snapshot.driver.libcuda.state, snapshot.driver.nvml.state)
    if "hung" not in states and states[0] != "crashed":
        return None
    remedy = Remedy("Look for Xid errors in the kernel log, then reboot.", [KERNEL_LOG])
    if "hung" not in states:
        return driver_error(snapshot, "driver-fault", "The NVIDIA driver crashes when it starts", remedy)
    cards = snapshot.driver.cards
    if snapshot.host.wsl or (cards and all(card.persistent for card in cards)):  # WSL has no persistence mode
        return driver_error(snapshot, "driver-fault", "The NVIDIA driver does not answer", remedy)
    remedy = Remedy(
        "Without persistence mode each card takes 1 to 3 s to start: turn it on, or wait longer with "
        "ONGPU_DRIVER_TIMEOUT=60. If there is still no answer, look for Xid errors in the kernel log, then reboot.",
        [["sudo", "nvidia-smi", "--persistence-mode=1"], KERNEL_LOG],
    )
    return driver_error(snapshot, "driver-fault", "The NVIDIA driver does not answer, or is very slow to start", remedy)


def stub(snapshot: Snapshot) -> Finding | None:
    answer = snapshot.driver.libcuda
    if answer.state != "failed" or not (answer.error == CUDA_STUB or "/stubs/" in (answer.path or "")):
        return None
    summary = "A stub libcuda is loaded in place of the driver's"
    return driver_error(snapshot, "driver-stub", summary, STUB_REMEDY, f"loaded: {answer.path}")


def mismatch(snapshot: Snapshot) -> Finding | None:
    driver, module = snapshot.driver, snapshot.host.module_version
    library = driver.libcuda.file_version
    differs = driver.libcuda.state == "failed" and module and library and module != library
    compat = driver.libcuda.error == CUDA_COMPAT or "/compat/" in (driver.libcuda.path or "")
    if (
        driver.libcuda.error not in (CUDA_MISMATCH, CUDA_COMPAT)
        and driver.nvml.error != NVML_MISMATCH
        and (compat or not differs)
    ):
        return None
    evidence = [f"{name}: {value}" for name, value in (("module", module), ("library", driver.libcuda.path)) if value]
    if compat and driver.nvml.error != NVML_MISMATCH:
        summary = "A forward-compatibility libcuda is loaded, and this driver or card does not support it"
        remedy = Remedy("Remove the cuda-compat package, or take its folder off the library path.")
    else:
        summary = "The driver's libraries and its loaded kernel module are different versions"
        remedy = Remedy("Reboot: the driver was updated while its old module was loaded. If that fails, reinstall it.")
    return driver_error(snapshot, "driver-library-mismatch", summary, remedy, *evidence)


def slurm(snapshot: Snapshot) -> Finding | None:
    host, driver = snapshot.host, snapshot.driver
    none_offered = driver.libcuda.state == "absent" or driver.libcuda.error in (CUDA_NO_DEVICE, CUDA_BAD_DEVICE)
    if host.slurm_job != "without-gpus" or not none_offered:
        return None
    if host.pci and no_module(snapshot):  # asking for a GPU would not help
        return None
    remedy = Remedy(
        "Ask for one: add `--gres=gpu:1` to sbatch, salloc or srun, with a partition that has GPUs. "
        "Inside salloc, start the command with srun."
    )
    if host.pci or driver.cards or (host.pci is None and driver.nvml.state == "ok"):
        return driver_error(
            snapshot, "gpu-hidden", "Slurm gave this job no GPU", remedy, f"node: has {card_names(snapshot)}"
        )
    return driver_error(snapshot, "no-gpu", "Slurm gave this job no GPU, and this node has none", remedy)


def wsl(snapshot: Snapshot) -> Finding | None:
    host, answer = snapshot.host, snapshot.driver.libcuda
    if host.wsl == 1:
        remedy = Remedy("In Windows, run `wsl --set-version NAME 2` for this distribution.")
        return Finding("unsupported-platform", "error", "WSL 1 has no access to GPUs", [], remedy)
    if not host.wsl or host.container:
        return None
    if answer.path and not answer.path.startswith("/usr/lib/wsl/"):
        remedy = Remedy("Remove the Linux driver packages from WSL, or put /usr/lib/wsl/lib first on LD_LIBRARY_PATH.")
        summary = "A Linux driver inside WSL hides the one that Windows provides"
        return driver_error(snapshot, "driver-library-mismatch", summary, remedy, f"loaded: {answer.path}")
    if answer.state == "absent":
        return driver_error(
            snapshot, "driver-missing", "Windows gives this WSL no NVIDIA driver", driver_install(snapshot)
        )
    return None


def permissions(snapshot: Snapshot) -> Finding | None:
    locked = snapshot.host.locked_devices
    if not locked and snapshot.driver.nvml.error != NVML_NO_PERMISSION:
        return None
    text = "Join the group that owns them (often `video`), then log in again."
    remedy = Remedy(text, [["ls", "-l", *locked]] if locked else [])
    evidence = [f"locked: {listed(locked)}"] if locked else []
    return driver_error(snapshot, "gpu-busy", "This user may not open the GPU's device files", remedy, *evidence)


def container(snapshot: Snapshot) -> Finding | None:
    host, driver = snapshot.host, snapshot.driver
    if not host.container:
        return None
    if driver.nvml.error in (NVML_UNKNOWN, NVML_BLOCKED) and driver.libcuda.error != CUDA_UNKNOWN:
        remedy = Remedy("Restart the container. A systemd reload on the host can revoke its devices; CDI avoids that.")
        return driver_error(snapshot, "container-no-gpu", "This container has lost access to the GPU", remedy)
    if driver.libcuda.state == "absent" and driver.cards:
        remedy = Remedy("Start it with NVIDIA_DRIVER_CAPABILITIES=compute,utility.")
        return driver_error(
            snapshot, "container-no-gpu", "This container may watch the GPU but not compute on it", remedy
        )
    host_has_driver = host.module_version or host.wsl or any(card.bound_to == "nvidia" for card in host.pci or [])
    unseen = host.pci is None and driver.nvml.state != "failed"  # a sandbox that shows no PCI bus
    none_given = driver.libcuda.state == "absent" or driver.libcuda.error == CUDA_NO_DEVICE
    if (host_has_driver or unseen) and none_given and not driver.cards:
        remedy = Remedy(
            "Start it with `docker run --gpus all` (Kubernetes: request nvidia.com/gpu; Apptainer: `--nv`). "
            "The host needs the NVIDIA Container Toolkit."
        )
        evidence = [f"host: {card_names(snapshot)}"] if host.pci else []
        return driver_error(
            snapshot, "container-no-gpu", "This container was started without the GPU", remedy, *evidence
        )
    return None


def no_card(snapshot: Snapshot) -> Finding | None:
    host, driver = snapshot.host, snapshot.driver
    none_found = driver.libcuda.state in ("absent", "ok") or driver.libcuda.error == CUDA_NO_DEVICE
    # A container's view of the PCI bus does not outrank NVML's word that the module is missing.
    unloaded = driver.nvml.error == NVML_NOT_LOADED and (host.container or host.pci is None)
    if host.pci or driver.cards or not none_found or unloaded:
        return None
    evidence = [] if host.pci is None else ["PCI bus: no NVIDIA card"]
    if host.ec2 and host.pci is not None:
        remedy = Remedy("Stop it, and change its type. `ongpu aws pick` lists the types that a framework runs on.")
        instance = f"This EC2 instance, a {host.instance_type}," if host.instance_type else "This EC2 instance"
        summary = f"{instance} has no NVIDIA GPU"
        return driver_error(snapshot, "no-gpu", summary, remedy, *evidence)
    remedy = Remedy("`ongpu doctor --gpu NAME --driver VERSION` judges this environment for another machine.")
    return driver_error(snapshot, "no-gpu", "This machine has no NVIDIA GPU", remedy, *evidence)


def no_module(snapshot: Snapshot) -> Finding | None:
    host, driver = snapshot.host, snapshot.driver
    bound = {card.bound_to for card in host.pci or []}
    unloaded = driver.nvml.error == NVML_NOT_LOADED or (driver.nvml.state == "absent" and host.pci)
    if host.module_version or "nvidia" in bound or not unloaded:
        return None
    cards, remedy = card_names(snapshot), driver_install(snapshot)
    evidence = [
        f"PCI bus: 10de:{card.device_id}, held by {card.bound_to or 'no driver'}" for card in (host.pci or [])[:4]
    ]
    installed = driver.libcuda.state != "absent"
    if "vfio-pci" in bound:
        summary = f"{cards} is reserved for a virtual machine (vfio-pci)"
        remedy = Remedy("Work inside that virtual machine, or release the card from vfio-pci and reboot.")
    elif "nouveau" in bound or "nova_core" in bound:
        summary = f"{cards} is driven by nouveau, which has no CUDA"
        if installed:
            remedy = Remedy("Add `blacklist nouveau` to a file in /etc/modprobe.d, rebuild the initramfs and reboot.")
    elif installed and host.module_installed is False and not host.container:
        summary = f"The NVIDIA kernel module is not built for the running kernel, {host.kernel}"
    elif installed and host.secure_boot:
        summary = "The NVIDIA kernel module is not loaded; Secure Boot is on, and refuses unsigned modules"
        key = "/var/lib/shim-signed/mok/MOK.der" if "ubuntu" in host.family else "/var/lib/dkms/mok.pub"
        remedy = Remedy(
            "Enrol the module's key and confirm it at the next boot.", [["sudo", "mokutil", "--import", key]]
        )
    elif installed:
        summary = "The NVIDIA driver is installed, but its kernel module is not loaded"
        if not host.container:
            remedy = Remedy(
                "Load it, or reboot. If that fails, the kernel log says why.",
                [["sudo", "modprobe", "nvidia"], KERNEL_LOG],
            )
    else:
        summary = f"{cards} has no driver"
    if host.secure_boot and not installed:
        evidence.append("note: Secure Boot is on, so the new module's key must be enrolled at the next boot")
    return driver_error(snapshot, "driver-missing", summary, remedy, *evidence)


def no_libcuda(snapshot: Snapshot) -> Finding | None:
    if snapshot.driver.libcuda.state != "absent":
        return None
    version = snapshot.host.module_version or snapshot.driver.version or "the same version"
    remedy = Remedy(
        f"Install the driver's compute libraries for {version} (libnvidia-compute, libcuda1 or nvidia-driver-cuda)."
    )
    return driver_error(snapshot, "driver-missing", "The NVIDIA driver is installed without libcuda.so.1", remedy)


def wrong_modules(snapshot: Snapshot) -> Finding | None:
    for card in [] if snapshot.driver.cards else pci_cards(snapshot):
        row = cuda.generation(card.capability)
        is_open = snapshot.host.module_open
        if row and (row.last_driver if is_open else is_open is False and row.name == "Blackwell"):
            summary = f"{card.name} does not work with the {'open' if is_open else 'proprietary'} kernel modules"
            return driver_error(snapshot, "driver-missing", summary, driver_install(snapshot))
    return None


def failed(snapshot: Snapshot) -> Finding:
    error = snapshot.driver.libcuda.error
    if error == CUDA_NOT_READY:
        summary = "CUDA waits for Fabric Manager, which this NVSwitch machine needs"
        text = "Install the Fabric Manager of exactly the driver's version, and start it."
        remedy = Remedy(text, [["sudo", "systemctl", "enable", "--now", "nvidia-fabricmanager"]])
    elif error == CUDA_UNKNOWN:
        summary = "CUDA cannot start; this is usual after a suspend, or without the nvidia_uvm module"
        reload = [["sudo", "modprobe", "-r", "nvidia_uvm"], ["sudo", "modprobe", "nvidia_uvm"]]
        remedy = Remedy("Close every CUDA program and reload the module, or reboot.", reload)
    else:
        summary = (
            "The GPU has uncorrected memory errors"
            if error == CUDA_ECC
            else "The driver is there, but CUDA cannot start"
        )
        remedy = Remedy("Look for NVRM and Xid lines in the kernel log, then reboot.", [KERNEL_LOG])
    return driver_error(snapshot, "driver-fault", summary, remedy)


ALWAYS = (hung, stub, mismatch, lost, slurm, hidden)
WITHOUT_A_CARD = (
    wsl, permissions, container, no_card, no_module, no_libcuda, misfit_driver, wrong_modules, mig,
    card_fault, busy, failed,
)  # fmt: skip
