"""What each release of nvcc compiles for, and with. It serves for one that is not on disk, or that cannot be asked."""

from ongpu.catalog.cuda import DRIVERS, generation
from ongpu.model.versions import numbers, older

# conda-forge's nvcc starts at 12.0. 12.7 had no toolkit.
DOWNLOADABLE = [release for release in DRIVERS if not older(release, "12.0") and release != "12.7"]

# The first release with machine code for each card, and the first without. From `nvcc --list-gpu-code`, and the
# toolkit's release notes.
_TARGETS = {
    "20": ("7.0", "9.0"), "30": ("7.0", "11.0"), "35": ("7.0", "12.0"), "37": ("7.0", "12.0"),
    "50": ("7.0", "13.0"), "52": ("7.0", "13.0"), "53": ("7.0", "13.0"),
    "60": ("8.0", "13.0"), "61": ("8.0", "13.0"), "62": ("8.0", "13.0"), "70": ("9.0", "13.0"), "72": ("9.1", "13.0"),
    "75": ("10.0", None), "80": ("11.0", None), "86": ("11.1", None), "87": ("11.5", None), "89": ("11.8", None),
    "90": ("11.8", None), "100": ("12.8", None), "103": ("12.9", None), "107": ("13.4", None),
    "110": ("13.0", None), "120": ("12.8", None), "121": ("12.9", None),
}  # fmt: skip
# From each release on, the newest GCC that its crt/host_config.h accepts. torch.utils.cpp_extension has the same.
_NEWEST_GCC = {
    "7.0": 4, "8.0": 5, "9.0": 6, "9.2": 7, "10.1": 8, "11.0": 9, "11.1": 10, "11.4": 11,
    "12.0": 12, "12.4": 13, "12.8": 14, "13.0": 15,
}  # fmt: skip
# From each release on, the oldest and the newest MSVC that its crt/host_config.h accepts: from 11.7 as in NVIDIA's
# wheels, and before that by the Visual Studio of its time. The header on disk counts for more.
_MSVC_LIMITS = {
    "10.0": ("14.0", "14.19"), "10.1": ("14.0", "14.29"), "11.6": ("14.10", "14.39"), "12.4": ("14.10", "14.49"),
    "13.0": ("14.20", "14.49"), "13.2": ("14.20", "14.59"),
}  # fmt: skip
# These releases of glibc declare sinpi and rsqrt otherwise than crt/math_functions.h did before this CUDA.
_GLIBC_CLASHES = {"2.41": "13.0", "2.42": "13.2"}
# The last number of the libstdc++.so.6.0.N that each GCC brings, from the ABI chapter of libstdc++'s manual.
_LIBSTDCXX = {7: 24, 8: 25, 9: 28, 10: 28, 11: 29, 12: 30, 13: 32, 14: 33, 15: 34}


def targets_of(release: str) -> tuple[str, ...]:
    """Return the machine code that this release can write, as `sm_86`."""
    return tuple(
        f"sm_{number}"
        for number, (first, dropped) in _TARGETS.items()
        if not older(release, first) and (not dropped or older(release, dropped))
    )


def first_release_for(capability: str) -> str | None:
    """Return the first release of nvcc and ptxas that knows a card."""
    if known := _TARGETS.get(capability.replace(".", "")):
        return known[0]
    row = generation(capability)
    return row.first_cuda if row else None


def newest_gcc(release: str) -> int:
    return max((gcc for first, gcc in _NEWEST_GCC.items() if not older(release, first)), default=4)


def knows_gcc_limit(release: str) -> bool:
    """Return False for a CUDA past the table's end, which may well accept a newer GCC."""
    return not older(max(_NEWEST_GCC, key=numbers), release)


def msvc_limits(release: str) -> list[str]:
    """Return the oldest and the newest MSVC toolset that this nvcc accepts, or nothing if that is not known."""
    return next((list(row) for first, row in reversed(_MSVC_LIMITS.items()) if not older(release, first)), [])


def clashes_with_glibc(release: str, glibc: str | None) -> bool:
    """Return whether this nvcc fails on the headers of that glibc."""
    return any(numbers(glibc) >= numbers(first) and older(release, cure) for first, cure in _GLIBC_CLASHES.items())


def gcc_of_libstdcxx(file_name: str) -> int | None:
    """Return the newest GCC whose programs run on a libstdc++.so.6.0.N, or None for an older or another file."""
    version = numbers(file_name.partition(".so.")[2])
    return max((gcc for gcc, last in _LIBSTDCXX.items() if len(version) == 3 and version[2] >= last), default=None)
