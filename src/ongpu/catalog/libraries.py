"""NVIDIA's libraries: their file names, the wheels that ship them, and the CUDA release that a name implies."""

import re
from functools import cache

import msgspec

from ongpu.model.paths import basename
from ongpu.model.snapshot import Binary, Build
from ongpu.model.systems import LINUX, WINDOWS, Conventions
from ongpu.model.versions import numbers, short


class Family(msgspec.Struct, frozen=True):
    title: str
    wheel: str  # between `nvidia-` and `-cu12`
    symbols: str = ""  # the prefix of its functions
    majors: tuple[int, int, int] | None = None  # in its file name under CUDA 11, 12 and 13


# Measured on NVIDIA's wheels and on conda-forge's cudatoolkit.
FAMILIES = {
    "cudart": Family("CUDA runtime", "cuda-runtime", "cuda", (11, 12, 13)),
    "cublas": Family("cuBLAS", "cublas", "cublas", (11, 12, 13)),
    "cublasLt": Family("cuBLASLt", "cublas", "cublasLt", (11, 12, 13)),
    "cufft": Family("cuFFT", "cufft", "cufft", (10, 11, 12)),
    "curand": Family("cuRAND", "curand", "curand", (10, 10, 10)),
    "cusolver": Family("cuSOLVER", "cusolver", "cusolver", (11, 11, 12)),
    "cusparse": Family("cuSPARSE", "cusparse", "cusparse", (11, 12, 12)),
    "nvrtc": Family("NVRTC", "cuda-nvrtc", "nvrtc", (11, 12, 13)),
    "nvJitLink": Family("nvJitLink", "nvjitlink", "nvJitLink", (11, 12, 13)),
    "cupti": Family("CUPTI", "cuda-cupti", "cupti", (11, 12, 13)),
    "nvjpeg": Family("nvJPEG", "nvjpeg", "nvjpeg", (11, 12, 13)),
    "npp": Family("NPP", "npp", "", (11, 12, 13)),
    "cudnn": Family("cuDNN", "cudnn", "cudnn"),
    "nccl": Family("NCCL", "nccl", "nccl"),
    "cusparseLt": Family("cuSPARSELt", "cusparselt", "cusparseLt"),
    "cufile": Family("cuFile", "cufile", "cuFile"),
    "nvshmem": Family("NVSHMEM", "nvshmem"),
    "nvToolsExt": Family("NVTX", "nvtx"),
    "cutensor": Family("cuTENSOR", ""),
    "nvinfer": Family("TensorRT", ""),
    "nvonnxparser": Family("TensorRT", ""),
}
# These come with the driver, never with a toolkit or a wheel.
REFUSES_EXECUTABLE_STACK = "2.41"  # the first glibc whose dlopen does, by its NEWS
DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-", "libnvcuvid.so", "nvcuda.dll", "nvml.dll", "nvcuvid.dll", "nvapi64.dll")
# These kept their CUDA suffix when CUDA 13 dropped it from the toolkit's wheels.
_ALWAYS_SUFFIXED = ("cudnn", "nccl", "cusparselt", "nvshmem")
# From 8, libcudnn only dispatches to these, which it opens when first used.
_CUDNN_PARTS = {
    "8": ("ops_infer", "ops_train", "cnn_infer", "cnn_train"),
    "9": ("graph", "ops", "cnn", "engines_precompiled", "engines_runtime_compiled", "heuristic"),
}
# Among the constants of a binary that opens cuBLAS at run time.
OPENED_BY_NAME = re.compile(rb"libcublas\.so\.\d+(?:\.\d+)?(?=\0)")
DLL_OPENED_BY_NAME = re.compile(rb"cublas64_\d+\.dll(?=\0)")

_KEYS = "|".join(sorted(FAMILIES, key=len, reverse=True))
_NAME = re.compile(rf"lib({_KEYS})[\w.-]*?\.so(?:\.([\d.]+))?")
# As in cudart64_110.dll, cudnn_ops64_9.dll, nvrtc64_120_0.dll, nvJitLink_120_0.dll and cublas64_12-0a1b2c3d.dll.
_DLL = rf"(?i)(?P<stem>(?P<key>{_KEYS})(?:[_-]?[a-z])*)(?:64)?(?:_(?P<number>\d[\d.]*)(?:_0)?)?(?:[_.-][\w.-]+)?\.dll"
# Their DLLs are numbered by the CUDA release, 112 for 11.2, where that is not just the major.
_NUMBERED_BY_RELEASE = (
    "cudart",
    "cublas",
    "cufft",
    "curand",
    "cusolver",
    "cusparse",
    "nvrtc",
    "nvJitLink",
    "cupti",
    "npp",
)


@cache
def family(name: str) -> str | None:
    """Return `cudnn` for libcudnn_ops.so.9 and cudnn_ops64_9.dll, and for the renamed copies that wheels bundle."""
    if dll := _dll(name):
        return next(key for key in FAMILIES if key.lower() == dll["key"].lower())
    match = _NAME.fullmatch(name)
    return match[1] if match else None


def suffix(name: str) -> str:
    """Return the version in a file name: `11.0` for libcudart.so.11.0 and for cudart64_110.dll."""
    dll = _dll(name)
    if not dll:
        return name.partition(".so.")[2]
    number = dll["number"] or ""
    if number.isdigit() and int(number) >= 50 and family(name) in _NUMBERED_BY_RELEASE:
        return f"{number[:-1]}.{number[-1]}"
    return number


def stem(name: str) -> str:
    """Return what all versions of a library have in common: `libcudnn_ops`, on either system."""
    dll = _dll(name)
    return f"lib{dll['stem']}" if dll else name.partition(".so")[0]


def _dll(name: str) -> re.Match[str] | None:
    return re.fullmatch(_DLL, name) if name.lower().endswith(".dll") else None


def is_cpp_runtime(name: str) -> bool:
    """Return whether a DLL comes with Microsoft's Visual C++ Redistributable, of 2015 or later."""
    return name.lower().startswith(("msvcp140", "vcruntime140", "concrt140", "vcomp140"))


def dll_name(name: str) -> str:
    """Return Windows' name for a library of NVIDIA's that is given by its name on Linux. Other names stay."""
    key, version = family(name), numbers(suffix(name))
    if not key or not version or not name.startswith("lib"):
        return name
    base = stem(name).removeprefix("lib")
    if key in ("nvinfer", "nvonnxparser"):
        return f"{base}_{version[0]}.dll" if version >= (10,) else f"{base}.dll"
    if base in ("nvrtc", "nvJitLink") and version >= (10,):
        major, minor = (*version, 0)[:2]
        return f"{base}{'64' if base == 'nvrtc' else ''}_{major}{minor}_0.dll"
    return f"{base}64_{''.join(map(str, version[:2]))}.dll"


def name_on(system: Conventions, name: str) -> str:
    """Return a system's name for a library that is given by its name on Linux."""
    return dll_name(name) if system is WINDOWS else name


def cudnn_parts(name: str) -> list[str]:
    """Return the files that a cuDNN of this name opens; none for any other library."""
    if family(name) != "cudnn" or "_" in stem(name):
        return []
    major = short(suffix(name), 1)
    parts = [f"libcudnn_{part}.so.{major}" for part in _CUDNN_PARTS.get(major, ())]
    return list(map(dll_name, parts)) if _dll(name) else parts


def file_name(key: str, cuda: str) -> str | None:
    """Return the name under which a CUDA release ships a library of its toolkit for Linux. See `name_on`."""
    release, majors = numbers(cuda)[:2], FAMILIES[key].majors
    if not majors or not release or release >= (14,):
        return None
    if release < (11,):
        by_release = release <= (10, 0) or key in ("cudart", "nvrtc", "cupti")
        return f"lib{key}.so.{short(cuda) if by_release else 10}"
    if release[0] == 11 and key == "cudart":
        return "libcudart.so.11.0"
    if release[0] == 11 and key == "nvrtc":
        minor = release[1] if release in ((11, 0), (11, 1)) else 2
        return f"libnvrtc.so.11.{minor}"
    if release == (11, 0) and key == "cusolver":
        return "libcusolver.so.10"
    return f"lib{key}.so.{majors[release[0] - 11]}"


def versioned(name: str, build: Build) -> str:
    """Return the file that a build means by a name without a version, such as libcudnn.so. Other names stay."""
    key = family(name)
    if not key or name != f"lib{key}.so":
        return name
    if key == "cudnn" and build.cudnn:
        return f"{name}.{short(build.cudnn, 1)}"
    return file_name(key, build.cuda or "") or name


def cuda_of(name: str) -> str | None:
    """Return the CUDA release that a file name belongs to, as far as the name alone decides it."""
    key, version = family(name), numbers(suffix(name))
    majors = FAMILIES[key].majors if key else None
    if not majors or not version:
        return None
    if majors == (11, 12, 13):
        return str(version[0]) if version >= (11,) else short(suffix(name))
    if len(version) == 2:
        return suffix(name)
    known = [str(cuda) for cuda, major in enumerate(majors, 11) if major == version[0]]
    return known[0] if len(known) == 1 and version[0] > 10 else None


def newest_cuda(names: list[str]) -> str | None:
    """Return the most exact CUDA release that a set of library names implies."""
    return max(filter(None, map(cuda_of, names)), key=numbers, default=None)


def wheel(key: str, cuda: str) -> str | None:
    """Return the wheel that ships a library for a CUDA release."""
    return wheel_name(FAMILIES[key].wheel, cuda)


def wheel_name(name: str, cuda: str) -> str | None:
    major = numbers(cuda)[0]
    if not name or major < 11:  # NVIDIA's wheels start with CUDA 11
        return None
    return f"nvidia-{name}" if major >= 13 and name not in _ALWAYS_SUFFIXED else f"nvidia-{name}-cu{major}"


def wheel_folder(key: str, cuda: str, system: Conventions = LINUX) -> str | None:
    """Return where a library's wheel puts it, under site-packages. From CUDA 13 the toolkit's share one folder."""
    name, major = FAMILIES[key].wheel, numbers(cuda)[0]
    if not name:
        return None
    if major < 13 or name in _ALWAYS_SUFFIXED:
        return f"{wheel_home(name)}/{system.library_folder}"
    return f"nvidia/cu{major}/{'bin/x86_64' if system is WINDOWS else 'lib'}"


def wheel_home(stem: str) -> str:
    """Return the folder, under site-packages, of a wheel whose name ends in its CUDA major."""
    return f"nvidia/{stem.replace('-', '_')}"


def wheel_stem(distribution: str) -> str | None:
    """Return `cudnn` for nvidia-cudnn-cu12; None for a distribution that is not one of NVIDIA's."""
    match = re.fullmatch(r"nvidia-(.+?)(?:-cu\d+)?", distribution)
    return match[1] if match else None


def binary_cuda(binaries: list[Binary]) -> str | None:
    """Return the CUDA that binaries were built with: by the libraries that they ask for, else by their kernels."""
    names = [library.name for binary in binaries for library in binary.libraries if not family(library.needed_by)]
    # Another package that they link may be for another CUDA.
    own = [one.name for binary in binaries for one in binary.libraries if one.needed_by == basename(binary.path)]
    return (
        newest_cuda(own)
        or newest_cuda(names)
        or next((short(binary.ptx_cuda, 1) for binary in binaries if binary.ptx_cuda), None)
        or next((binary.code_cuda for binary in binaries if binary.code_cuda), None)
    )
