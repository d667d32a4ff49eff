"""ONNX Runtime keeps CUDA in one provider library, and runs on the CPU when that fails to load."""

import re
from pathlib import Path

from ongpu.catalog.builds import Release
from ongpu.frameworks._dll_folders import cpu_build
from ongpu.frameworks._forecasts import by_label, default_row, of_row, wheels_of
from ongpu.frameworks.base import Blueprint, Framework, Packaging, Part, Recipe, Site, assigned, wheel_floors
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.snapshot import Build
from ongpu.model.versions import numbers, older, short

CUDNN_OPTIONAL_SINCE = "1.28"  # its provider then links neither cuDNN nor cuFFT


def preloaded(source: str) -> tuple[str, ...]:
    """Return the libraries that the first block of _ld_preload.py opens. Up to 1.15, the provider links none."""
    return tuple(re.findall(r'CDLL\("(lib[^"]+)"', source.partition("except")[0]))


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    module = site.first_file([folder / "capi"], "onnxruntime_pybind11_state*.so")
    provider = site.first_file([folder / "capi"], "libonnxruntime_providers_cuda.so")
    if not provider and "gpu" in distribution.name:  # before 1.8, CUDA was part of the main module
        provider = module
    if not provider:
        return cpu_build(site, folder, "capi/onnxruntime_pybind11_state.pyd")
    cudnn = wheel_floors(distribution).get("cudnn")
    optional = (f"libcudnn.so.{short(cudnn, 1)}",) if cudnn else ()  # the newest releases open it only when needed
    opens = preloaded(site.target.read(folder / "capi/_ld_preload.py"))
    parts = [Part(provider, opens, optional, at_import=provider == module, native=provider != module)]
    if module and module != provider:  # in some releases it links the CUDA runtime too
        parts.append(Part(module, at_import=True))
    cuda = assigned(site.target.read(folder / "capi/build_and_package_info.py"), "cuda_version")
    return Blueprint(cuda=cuda, cudnn=cudnn, parts=tuple(parts))


def loads_wheels_on(build: Build) -> str | None:
    return "call `onnxruntime.preload_dlls()`" if numbers(build.version) >= (1, 21) else None


def recipe(release: Release) -> Recipe:
    if release.extras:
        return Recipe([f"onnxruntime-gpu[{','.join(release.extras)}]=={release.version}"])
    return Recipe([f"onnxruntime-gpu=={release.version}"], ("cudart", "cublas", "cufft", "curand", "nvrtc", "cudnn"))


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    if entry.name in ("onnxruntime", "onnxruntime-openvino", "ort-nightly"):
        return Forecast(False)
    row = default_row("onnxruntime", entry.name, entry.release, contents.platform)
    # Microsoft's own index has the same versions for another CUDA than PyPI.
    if not row or re.search(r"onnxruntime-cuda-\d+", entry.address):
        return by_label(entry)
    toolkit: tuple[str, ...] = ("cudart", "cublas", "cublasLt", "curand")
    cudnn: tuple[str, ...] = ()
    if older(row.version, CUDNN_OPTIONAL_SINCE):
        toolkit, cudnn = (*toolkit, "cufft"), ("cudnn",)
    brought = [key for extra, keys in (("cuda", toolkit), ("cudnn", cudnn)) if extra in entry.extras for key in keys]
    return of_row(row, (*toolkit, *cudnn))._replace(brings=wheels_of(brought, row.cuda) if row.extras else ())


FRAMEWORK = Framework(
    name="onnxruntime",
    title="ONNX Runtime",
    folders=("onnxruntime",),
    distributions=r"onnxruntime(-(gpu|training|openvino|rocm|migraphx))?|ort-nightly(-gpu)?",
    describe=describe,
    forecast=forecast,
    aliases=("ort", "onnx"),
    numpy2_since="1.19",
    falls_back_since="1.8",
    borrows_libraries=True,
    role="mostly-cpu",  # as under faster-whisper, whose GPU work is CTranslate2's
    loads_wheels_on=loads_wheels_on,
    has_test_kernels=True,
    packaging=Packaging(
        recipe, other_packages=r"onnx|onnxruntime-(training|openvino|rocm|migraphx)|ort-nightly.*", searches_path=True
    ),
)
