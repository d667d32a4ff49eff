"""The one boundary around NVML. A query that this driver or card lacks answers None.

Runs in ongpu's own interpreter; the first argument is the folder that holds pynvml. With a second, it goes on to
sample the cards once for each line on standard input, with their health if the line says `health`.
Constants and structs that the oldest supported pynvml lacks are written here, with the values of nvml.h.
"""

import ctypes
import functools
import json
import os
import sys
import time
from typing import Any, Dict, List, Optional, Set, Tuple

sys.path.append(sys.argv[1])
import pynvml

Facts = Dict[str, Any]
Processes = List[Tuple[int, Optional[int]]]  # pid and MiB

MOST_PROCESSES = 512
MIB = 1 << 20
# A value that is not available comes as all ones. No real size or count comes near these.
UNKNOWN_SIZE, UNKNOWN_COUNT = 1 << 63, 1 << 40
SUCCESS, NOT_SUPPORTED, GPU_IS_LOST, RESET_REQUIRED, UNKNOWN = 0, 3, 15, 16, 999  # what a query returns
DRIVER_WDDM = 0
FIELD_C2C_LINK_COUNT = 170
FIELD_RESET_STATUS = 226
FIELD_DRAIN_AND_RESET_STATUS = 227
FIELD_RECOVERY_ACTION = 230
# For each value of that last field, what the user must do.
RECOVERY = {0: "none", 1: "reset", 2: "reboot", 3: "reset", 4: "reset-when-idle", 5: "imex", 6: "reset", 7: "reboot"}
CLOCK_LIMITS = {
    0x01: "idle",
    0x04: "power-cap",
    0x08: "hardware",
    0x20: "software-thermal",
    0x40: "hardware-thermal",
    0x80: "power-brake",
}
FABRIC_NOT_SUPPORTED, FABRIC_COMPLETED = 0, 3  # states
FABRIC_UNHEALTHY, FABRIC_LIMITED = 2, 3  # summaries


def say(**facts: Any) -> None:
    sys.stdout.write("\nongpu:" + json.dumps(facts) + "\n")
    sys.stdout.flush()


def attempt(function: str, *arguments: Any) -> Tuple[Any, Optional[int]]:
    """Return the answer to a query, and NVML's error number if it gave none."""
    try:
        return getattr(pynvml, function)(*arguments), None
    except pynvml.NVMLError as error:
        return None, error.value
    except (AttributeError, UnicodeDecodeError):
        return None, None


def ask(function: str, *arguments: Any) -> Any:
    return attempt(function, *arguments)[0]


def flag(value: Any) -> Optional[bool]:
    return None if value is None else bool(value)


def library() -> Any:
    """Return the library that nvmlInit loaded. On Windows that is from System32, or from NVSMI under an old driver."""
    return pynvml.nvmlLib


class Process(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("memory", ctypes.c_ulonglong))


class NewerProcess(ctypes.Structure):
    _fields_ = (*Process._fields_, ("instances", ctypes.c_ulonglong))


class Early535Process(ctypes.Structure):
    _fields_ = (*NewerProcess._fields_, ("protected_memory", ctypes.c_ulonglong))


@functools.lru_cache(None)
def process_query(kind: str) -> Optional[Tuple[Any, Any]]:
    """Return this driver's function that lists processes, and room for its rows.

    pynvml calls only the newest version, which old drivers lack.
    """
    # The first 535 drivers made the rows longer without a new version. The later ones, which undid that, are told
    # apart by a function that came with them.
    since_535 = hasattr(library(), "nvmlDeviceGetConfComputeMemSizeInfo")
    early_535 = since_535 and not hasattr(library(), "nvmlDeviceGetRunningProcessDetailList")
    layouts: Dict[str, Any] = {"_v3": Early535Process if early_535 else NewerProcess, "_v2": NewerProcess, "": Process}
    for version, row in layouts.items():
        function = getattr(library(), "nvmlDeviceGet%sRunningProcesses%s" % (kind, version), None)
        if function:
            return function, (row * MOST_PROCESSES)()
    return None


def processes(handle: Any, kind: str = "Compute") -> Optional[Processes]:
    """Return the processes of a kind: Compute, Graphics or MPSCompute."""
    query = process_query(kind)
    if not query:
        return None
    function, rows = query
    count = ctypes.c_uint(MOST_PROCESSES)
    if function(handle, ctypes.byref(count), rows) != SUCCESS:
        return None
    return [(row.pid, row.memory // MIB if row.memory < UNKNOWN_SIZE else None) for row in rows[: count.value]]


@functools.lru_cache(MOST_PROCESSES)
def program_of(pid: int) -> Optional[str]:
    """Return the file name of a process's program, or None for an id that means nothing here."""
    path = ask("nvmlSystemGetProcessName", pid)
    if not path:
        try:
            with open("/proc/%d/cmdline" % pid, errors="replace") as file:
                path = file.read(4096).partition("\0")[0]
        except OSError:
            return None
    return os.path.basename(path) or None


def mps_servers(listed: Optional[Processes]) -> List[int]:
    return [pid for pid, _ in listed or [] if program_of(pid) == "nvidia-cuda-mps-server"]


def memory(handle: Any) -> Tuple[Facts, Optional[int]]:
    """Return the total and the used MiB, and NVML's error. Version 1 counts the driver's reserve as used."""
    answer, error = attempt("nvmlDeviceGetMemoryInfo", handle, pynvml.nvmlMemory_v2)
    if not answer:
        answer, error = attempt("nvmlDeviceGetMemoryInfo", handle)
    if not answer:
        return {"memory_mib": None, "used_mib": None}, error
    return {"memory_mib": answer.total // MIB, "used_mib": answer.used // MIB}, None


def in_mig_mode(handle: Any) -> Optional[bool]:
    modes = ask("nvmlDeviceGetMigMode", handle)
    return bool(modes[0]) if modes else None


def under_wddm(handle: Any) -> bool:
    """Return whether Windows' display driver model runs the card. It lists all that draws as a compute process."""
    if sys.platform != "win32":
        return False
    # pynvml calls only version 2, which older drivers lack.
    current, pending = ctypes.c_int(), ctypes.c_int()
    status = library().nvmlDeviceGetDriverModel(handle, ctypes.byref(current), ctypes.byref(pending))
    return bool(status == SUCCESS and current.value == DRIVER_WDDM)


def slices(handle: Any) -> List[Facts]:
    """Return the MIG devices of a card that this process may see."""
    count = ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0
    devices = [ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, index) for index in range(count)]
    return [
        {"uuid": ask("nvmlDeviceGetUUID", device) or str(index), "processes": processes(device), **memory(device)[0]}
        for index, device in enumerate(devices)
        if device
    ]


def field(handle: Any, number: int) -> Optional[int]:
    values = ask("nvmlDeviceGetFieldValues", handle, [number])
    return int(values[0].value.uiVal) if values and values[0].nvmlReturn == SUCCESS else None


def clock_limits(handle: Any) -> Optional[List[str]]:
    reasons = ask("nvmlDeviceGetCurrentClocksEventReasons", handle)
    if reasons is None:
        reasons = ask("nvmlDeviceGetCurrentClocksThrottleReasons", handle)
    if reasons is None:
        return None
    return [name for bit, name in CLOCK_LIMITS.items() if reasons & bit]


def recovery(handle: Any) -> Optional[str]:
    """Return what the driver says must be done to the card."""
    action = field(handle, FIELD_RECOVERY_ACTION)
    if action is not None:
        return RECOVERY.get(action)
    # Drivers before 570 have two flags in its place.
    if field(handle, FIELD_RESET_STATUS):
        return "reset"
    return "reset-when-idle" if field(handle, FIELD_DRAIN_AND_RESET_STATUS) else None


class Fabric(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint),
        ("cluster", ctypes.c_ubyte * 16),
        ("status", ctypes.c_int),
        ("clique", ctypes.c_uint),
        ("state", ctypes.c_ubyte),
        ("mask", ctypes.c_uint),
        ("summary", ctypes.c_ubyte),
    )


def read_fabric(handle: Any) -> Optional[Fabric]:
    """Return the answer to the newest query that the driver has. Each version adds fields to the one before."""
    info = Fabric()
    versioned_query = getattr(library(), "nvmlDeviceGetGpuFabricInfoV", None)
    if versioned_query:
        for number, size in ((3, ctypes.sizeof(Fabric)), (2, Fabric.summary.offset)):
            info.version = number << 24 | size  # as NVML_STRUCT_VERSION packs them
            if versioned_query(handle, ctypes.byref(info)) == SUCCESS:
                return info
    first_query = getattr(library(), "nvmlDeviceGetGpuFabricInfo", None)
    after_version = ctypes.byref(info, Fabric.cluster.offset)  # version 1 has no such field
    if first_query and first_query(handle, after_version) == SUCCESS:
        return info
    return None


def fabric(handle: Any) -> Optional[str]:
    """Return the state of the card's NVLink fabric, or None if it has none."""
    info = read_fabric(handle)
    if info is None or info.state == FABRIC_NOT_SUPPORTED or info.status == NOT_SUPPORTED:
        return None
    if info.state != FABRIC_COMPLETED:
        return "waiting"
    # In the mask, 0 is "not supported". A flag is 1 for true; the configuration is 1 when nothing is wrong.
    degraded = bits(info.mask, first=0, count=2) == 1
    route_unhealthy = bits(info.mask, first=4, count=2) == 1
    misconfigured = bits(info.mask, first=8, count=4) > 1
    if info.status != SUCCESS or route_unhealthy or misconfigured or info.summary == FABRIC_UNHEALTHY:
        return "failed"
    return "slow" if degraded or info.summary == FABRIC_LIMITED else "ok"


def bits(mask: int, first: int, count: int) -> int:
    return (mask >> first) % (1 << count)


def uses_pcie(handle: Any, memory_error: Optional[int]) -> bool:
    """Return False for a GPU that is joined to its CPU by C2C or shares its memory: its PCIe figures mean nothing."""
    if memory_error == NOT_SUPPORTED:  # it has no memory of its own
        return False
    mode = ask("nvmlDeviceGetC2cModeInfoV1", handle)
    if mode and mode.isC2cEnabled:
        return False
    return not field(handle, FIELD_C2C_LINK_COUNT)


def health(handle: Any) -> Facts:
    memory_error = memory(handle)[1]
    _corrected, _uncorrected, pending, failed = ask("nvmlDeviceGetRemappedRows", handle) or (None,) * 4
    facts = {
        "celsius": ask("nvmlDeviceGetTemperature", handle, pynvml.NVML_TEMPERATURE_GPU),
        "clock_limits": clock_limits(handle),
        "remap_pending": flag(pending),
        "remap_failed": flag(failed),
        "retirement_pending": flag(ask("nvmlDeviceGetRetiredPagesPendingStatus", handle)),
        "recovery": "reset" if memory_error == RESET_REQUIRED else recovery(handle),
        "fabric": fabric(handle),
    }
    if uses_pcie(handle, memory_error):
        facts["link_width"] = ask("nvmlDeviceGetCurrPcieLinkWidth", handle) or None
        facts["max_link_width"] = ask("nvmlDeviceGetMaxPcieLinkWidth", handle) or None
    return facts


def ecc_errors(handle: Any) -> Optional[int]:
    uncorrected, volatile = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    count = ask("nvmlDeviceGetTotalEccErrors", handle, uncorrected, volatile)
    return None if count is None or count >= UNKNOWN_COUNT else int(count)


def describe(index: int, handle: Any) -> Facts:
    capability, pci = ask("nvmlDeviceGetCudaComputeCapability", handle), ask("nvmlDeviceGetPciInfo", handle)
    sizes, error = memory(handle)
    listed, mig = processes(handle), in_mig_mode(handle)
    clients = [pid for pid, _ in processes(handle, "MPSCompute") or []]
    of_mps = {*mps_servers(listed), *clients}
    return {
        **sizes,
        "index": index,
        "lost": error == GPU_IS_LOST,
        "name": ask("nvmlDeviceGetName", handle),
        "bus": pci.busId if pci else None,
        "capability": "%d.%d" % tuple(capability) if capability and capability[0] > 0 else None,
        "mode": ask("nvmlDeviceGetComputeMode", handle),
        "persistent": flag(ask("nvmlDeviceGetPersistenceMode", handle)),
        "processes": None if listed is None else len(listed),
        "mps_seen": bool(of_mps),
        "other_programs": [program_of(pid) for pid, _ in listed or [] if pid not in of_mps],
        "mig": mig,
        "slices": slices(handle) if mig else [],
        "ecc_errors": ecc_errors(handle),
        "health": health(handle),
    }


def sample(handle: Any, since: int, mig: bool, answered_before: bool) -> Facts:
    rates, rates_error = attempt("nvmlDeviceGetUtilizationRates", handle)
    sizes, memory_error = memory(handle)
    reported_lost = GPU_IS_LOST in (rates_error, memory_error)
    # Many drivers have only "unknown error" for a card that is gone.
    stopped_answering = answered_before and rates_error == UNKNOWN and memory_error == UNKNOWN
    if reported_lost or stopped_answering:
        return {"lost": True}
    power = ask("nvmlDeviceGetPowerUsage", handle)
    listed = processes(handle)  # first, or a job that starts just now is listed without its own utilisation
    shares = ask("nvmlDeviceGetProcessUtilization", handle, since) or []
    valid_shares = [(share.pid, share.smUtil) for share in shares if share.pid and share.smUtil <= 100]
    return {
        **sizes,
        "wddm": under_wddm(handle),
        "utilisation": rates.gpu if rates else None,
        "watts": None if power is None else power / 1000,
        "processes": listed,
        "graphics": processes(handle, "Graphics") or [],
        "display_active": flag(ask("nvmlDeviceGetDisplayActive", handle)),
        "mps_servers": mps_servers(listed),
        "mps_clients": processes(handle, "MPSCompute") or [],
        # Drivers answer "not found" both when idle and when they keep no such samples.
        "shares": valid_shares or None,
        "clock_limits": clock_limits(handle) or [],
        "slices": slices(handle) if mig else [],
    }


def keep_sampling(handles: Dict[int, Any]) -> None:
    in_mig = {index for index, handle in handles.items() if in_mig_mode(handle)}
    answered: Set[int] = set()
    last = time.time()
    for line in sys.stdin:
        now = time.time()
        since = min(last, now - 1)  # look back at least a second
        last = now
        readings = []
        for index, handle in handles.items():
            reading = sample(handle, int(since * 1e6), index in in_mig, index in answered)
            if reading.get("utilisation") is not None or reading.get("used_mib") is not None:
                answered.add(index)
            if line.strip() == "health" and not reading.get("lost"):
                reading.update(health=health(handle), ecc_errors=ecc_errors(handle))
            readings.append(reading)
        say(readings=readings)


def main() -> None:
    say(detail="nvmlInit")
    try:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError_FunctionNotFound:  # drivers before 384 lack nvmlInitWithFlags
            pynvml._nvmlCheckReturn(library().nvmlInit_v2())
        say(detail="the device queries", version=ask("nvmlSystemGetDriverVersion"))
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        say(state="absent" if absent else "failed", error=error.value, detail=str(error))
        return
    handles, errors = {}, []
    for index in range(count):
        say(detail="starting GPU %d of %d" % (index + 1, count))
        handle, refusal = attempt("nvmlDeviceGetHandleByIndex", index)
        if refusal is None:
            handles[index] = handle
        else:  # one lost or forbidden card must not hide the others
            errors.append(refusal)
    say(detail="the device queries")
    cards = [describe(index, handle) for index, handle in handles.items()]
    errors += [GPU_IS_LOST for card in cards if card["lost"]]
    # A card that is forbidden to this user matters less than one that is broken, so its error goes last.
    errors.sort(key=lambda number: number == pynvml.NVML_ERROR_NO_PERMISSION)
    say(state="ok", detail="", error=errors[0] if errors else None, cards=cards)
    if sys.argv[2:]:
        keep_sampling(handles)


if __name__ == "__main__":
    main()
