"""TensorFlow links its CUDA libraries up to 1.13. Later releases open them, and run on the CPU when one fails."""

import re
from collections.abc import Mapping
from pathlib import Path

from ongpu.catalog import libraries
from ongpu.catalog.builds import Release
from ongpu.frameworks._dll_folders import cpu_build
from ongpu.frameworks._forecasts import by_label, default_row, of_row, wheels_of
from ongpu.frameworks.base import (
    FOR_ROCM,
    Blueprint,
    Framework,
    Packaging,
    Recipe,
    Site,
    Trainer,
    Variables,
    assigned,
    parts_opening,
    wheel_floors,
)
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.snapshot import Build, Environment
from ongpu.model.versions import numbers, older, short

# The CUDA and cuDNN of the official wheels from each release on: https://www.tensorflow.org/install/source#gpu.
# That page gives 2.0 cuDNN 7.4, but the wheel refuses anything before 7.6.
RELEASES = {
    "0.10": ("7.5", "5.1"), "0.11": ("8.0", "5.1"), "1.3": ("8.0", "6.0"), "1.5": ("9.0", "7.0"),
    "1.13": ("10.0", "7.4"), "1.15": ("10.0", "7.6"), "2.1": ("10.1", "7.6"), "2.4": ("11.0", "8.0"),
    "2.5": ("11.2", "8.1"), "2.12": ("11.8", "8.6"), "2.14": ("11.8", "8.7"), "2.15": ("12.2", "8.9"),
    "2.16": ("12.3", "8.9"), "2.18": ("12.5", "9.3"),
}  # fmt: skip
LAST_RELEASE = "2.22"
KERNELS = ("libtensorflow_cc.so.[0-9]", "python/_pywrap_tensorflow_internal.so", "python/_pywrap_tensorflow.so")
LINKED = ("cudart", "cublas", "cufft", "curand", "cusolver", "cudnn")  # before 1.14
# Where one of these is installed, the wheel named `tensorflow` only requires it.
STAND_INS = ("tensorflow-intel", "tensorflow-cpu-aws", "tensorflow-macos")
# The releases whose RUNPATH leaves out some of the wheels that `and-cuda` brings, as read from them.
FINDS_ONLY = {"2.16.1": ("cudart",), "2.21.0": ("cudart", "cublas", "cublasLt", "cufft", "cusparse", "cudnn")}
CONFIG_HEADERS = ("third_party/gpus/cuda/cuda_config.h", "external/local_config_cuda/cuda/cuda/cuda_config.h")


def published(version: str) -> tuple[str, str] | None:
    """Return the CUDA and cuDNN of an official wheel."""
    if older(LAST_RELEASE, version):
        return None
    return next((row for first, row in reversed(RELEASES.items()) if numbers(version) >= numbers(first)), None)


def opened(version: str) -> list[str]:
    """Return what must open before a GPU is registered: TryDlopenCUDALibraries, in dlopen_checker.cc."""
    release = numbers(version)[:2]
    if release < (1, 0):
        return ["cublas", "cufft", "curand"]
    if release < (1, 14):
        return []
    keys = ["cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse", "cudnn"]
    if release < (2, 4):
        keys.remove("cublasLt")
    if release >= (2, 13):
        keys.remove("curand")
    return keys


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    core = folder.with_name("tensorflow_core")  # where 1.15 to 2.1 keep everything
    if not site.target.is_dir(folder / "python") and site.target.is_dir(core):
        folder = core
    version, info = distribution.version, site.target.read(folder / "python/platform/build_info.py")
    if re.search(r"is_rocm_build\W+True", info):
        return Blueprint(False, FOR_ROCM)
    flag = re.search(r"is_cuda_build\W+(True|False)", info)
    # Before 1.4 there is no build_info.py, and before 1.0 no separate name either: the binary decides.
    named_for_cpu = numbers(version) >= (1,) and "gpu" not in distribution.name
    if (flag and flag[1] == "False") or (not info and named_for_cpu):
        return cpu_build(site, folder, "python/_pywrap_tensorflow_internal.pyd")
    header = "".join(site.target.read(folder / "include" / name) for name in CONFIG_HEADERS)
    header, info = _with_dotted_versions(header), _with_dotted_versions(info)
    cuda, cudnn = _built_for(distribution, header, info)
    names = [_name(key, header, cuda, cudnn) for key in opened(version)]
    if None in names:
        return Blueprint(None, "does not say which CUDA it was built for")
    opener = site.first_file([folder], "libtensorflow_framework.so.[0-9]", "libtensorflow_framework.so")
    kernels = site.first_file([folder], *KERNELS)
    return Blueprint(
        cuda=cuda,
        cudnn=cudnn,
        parts=parts_opening([opener, kernels], names),
        tools=("libdevice",) if numbers(version) >= (2, 11) else (),  # Keras optimisers compile with XLA from 2.11
        # CandidateCudaRoots, in cuda_libdevice_path.cc. From 2.14 it names the wheel of nvcc too.
        tool_homes=(f"usr/local/cuda-{cuda}", "usr/local/cuda") if older(version, "2.14") else None,
    )


def _with_dotted_versions(source: str) -> str:
    """Return a source with `11.2` for `64_112`. Builds for Windows give each version as the end of a DLL's name."""
    return re.sub(r"""(?<=['"])64_\d+(?=['"])""", lambda match: libraries.suffix(f"cudart{match[0]}.dll"), source)


def _built_for(distribution: Distribution, header: str, info: str) -> tuple[str | None, str | None]:
    """Return the CUDA and the cuDNN that a build's own files name, else those of the official wheel."""
    floors = wheel_floors(distribution)
    table_cuda, table_cudnn = published(distribution.version) or (None, None)
    stated = [assigned(header, "TF_CUDA_VERSION"), assigned(info, "cuda_version"), floors.get("cuda-runtime")]
    cuda = next((short(value) for value in stated if value and "." in value), table_cuda)
    cudnn = floors.get("cudnn") or table_cudnn
    stated_cudnn = assigned(header, "TF_CUDNN_VERSION") or assigned(info, "cudnn_version")
    other_cudnn = numbers(stated_cudnn)[:1] != numbers(cudnn)[:1]
    other_cuda = table_cuda and cuda != table_cuda and not floors
    if stated_cudnn and (other_cudnn or other_cuda):  # someone's own build, which the table says nothing about
        return cuda, short(stated_cudnn)
    return cuda, cudnn


def _name(key: str, header: str, cuda: str | None, cudnn: str | None) -> str | None:
    if key == "cudnn":
        return cudnn and f"libcudnn.so.{short(cudnn, 1)}"
    # The header holds the very suffixes that the binary joins to each name.
    if suffix := assigned(header, f"TF_{key.removesuffix('Lt').upper()}_VERSION"):
        return f"lib{key}.so.{suffix}"
    return cuda and libraries.file_name(key, cuda)


def recipe(release: Release) -> Recipe:
    version = numbers(release.version)
    # Up to 2.15.0 the extra also asks for TensorRT wheels that only NVIDIA's own index has.
    if "and-cuda" in release.extras and release.version not in ("2.14.0", "2.14.1", "2.15.0"):
        return Recipe([f"tensorflow[and-cuda]=={release.version}"])
    wheel = f"tensorflow @ {release.url}" if release.url else f"{release.distribution}=={release.version}"
    # These releases set no upper bound on dependencies that later broke them.
    wheels = [wheel]
    if version < (2, 9, 1):
        wheels.append("protobuf<3.21")
    if (1, 10) <= version < (2, 3):
        wheels.append("h5py<3")
    if version >= (2, 11) and (compiler := libraries.wheel_name("cuda-nvcc", release.cuda)):  # for its libdevice
        wheels.append(compiler)
    return Recipe(wheels, ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse", "cudnn"))


def with_libraries(environment: Environment, build: Build) -> str | None:
    """Return the requirement with the extra that, from 2.16, brings the libraries and XLA's compiler."""
    package = environment.package(build.distribution)
    if package and numbers(build.version) >= (2, 16):
        return f"{package.name}[and-cuda]=={package.version}"
    return None


def forecast(entry: LockEntry, contents: LockContents) -> Forecast | None:
    platform, version = contents.platform, numbers(entry.release)
    if entry.name == "tensorflow" and any(name in contents.entries for name in STAND_INS):
        return None
    stated = by_label(entry)
    if not stated.gpu or not version:
        return stated
    # `tensorflow-gpu` had the GPU build until 2.1, and the same wheel as `tensorflow` until it was given up.
    name = "tensorflow" if entry.name == "tensorflow-gpu" and (2, 1) <= version < (2, 12) else entry.name
    if row := default_row("tensorflow", name, entry.release, platform):
        needs = tuple(opened(row.version)) if version >= (1, 14) else LINKED
        finds = FINDS_ONLY.get(row.version, needs) if "and-cuda" in row.extras else ()
        brings = wheels_of(needs, row.cuda) if "and-cuda" in entry.extras & set(row.extras) else ()
        return of_row(row, needs)._replace(finds=finds, brings=brings)
    is_old_cpu_name = entry.name == "tensorflow" and (1,) <= version < (2, 1) and version[:2] != (1, 15)
    is_past_windows = platform.system == "Windows" and FRAMEWORK.packaging.has_none_for_windows(entry.release)
    is_for_arm = platform.machine == "aarch64" and published(entry.release) is not None
    if is_old_cpu_name or is_past_windows or is_for_arm or entry.name in (*STAND_INS, "intel-tensorflow"):
        return Forecast(False)
    return stated


def _allows_tf32(version: str, has_convolutions: bool, variables: Mapping[str, str]) -> bool:
    return not older(version, "2.4")


FRAMEWORK = Framework(
    name="tensorflow",
    title="TensorFlow",
    folders=("tensorflow", "tensorflow_core"),
    distributions=r"(intel-)?(tensorflow|tf-nightly)(-(gpu|cpu|rocm|aarch64|cpu-aws|intel|macos))?",
    describe=describe,
    forecast=forecast,
    aliases=("tf",),
    related="keras",
    rank=2,
    numpy2_since="2.18",
    falls_back_since="1.14",
    has_test_kernels=True,
    packaging=Packaging(
        recipe, named_as_published=True, with_libraries=with_libraries, last_for_windows="2.10", searches_path=True
    ),
    variables=Variables(grow_memory={"TF_FORCE_GPU_ALLOW_GROWTH": "true"}, thread_counts=("TF_NUM_INTRAOP_THREADS",)),
    trainer=Trainer("tensorflow", "2.0", "2.12", allows_tf32=_allows_tf32),
)
