"""What lies between packages: optional binaries, namesakes, shared libraries, and an application that pins PyTorch."""

from pathlib import Path

import pytest

from ongpu.probe.fallbacks import has_fallback
from ongpu.targets import this_machine
from tests.support.binaries import library

CORE = "{}\nimport ctypes\nctypes.CDLL(__path__[0] + '/core.so')"


@pytest.mark.parametrize(
    ("source", "optional"),
    [
        ("from . import _C", False),
        ("try:\n    from . import _C\nexcept ImportError:\n    _C = None", True),
        ("try:\n    from ._C import run\n\n# no luck\nexcept ImportError as error:\n    warn(error)\nraise_it = 1", True),
        ("try:\n    from . import _C\nexcept ImportError as error:\n    raise RuntimeError('build it') from error", False),
        ("try:\n    from . import _C\nexcept ImportError: raise", False),
        ("try:\n    from . import _C\nfinally:\n    reset()", False),
        ("try:\n    import other\nexcept ImportError:\n    from . import _C", False),
        ("try:\n    import other\nexcept ImportError:\n    pass\nif on:\n    from . import _C", False),
        ("if on:\n    try:\n        for file in here.glob('_C*.so'):\n            load(file)\n    except OSError:\n        pass", True),
        ("with contextlib.suppress(ImportError):\n    import pkg._C", True),
        ("# import _C\ntry:\n    import _Cpu\nexcept ImportError:\n    pass", False),
        ("", False),
    ],
)  # fmt: skip
def test_a_binary_is_optional_if_its_failure_is_let_pass(tmp_path, source, optional):
    (tmp_path / "pkg/cuda").mkdir(parents=True)
    (tmp_path / "pkg/__init__.py").write_text(source)
    name = "_C_hopper.abi3.so" if "glob" in source else "_C.abi3.so"
    assert has_fallback(this_machine(), tmp_path, tmp_path / "pkg/cuda" / name) == optional


def test_kernels_that_miss_the_card_are_a_warning_only_where_they_are_optional(machine, env):
    guarded = "try:\n    from . import _C\nexcept ImportError:\n    pass"
    env.torch().add("quick", "1", {"quick/__init__.py": guarded, "quick/_C.so": {"kernels": "sm_80 sm_90"}})
    report = machine.gpu("V100").doctor(env)
    assert (report.codes, report["gpus"][0]["verdict"]) == (["gpu-too-old?"], "ready")
    (env.site / "quick/__init__.py").write_text("from . import _C")
    assert machine.doctor(env).codes == ["gpu-too-old"]


def imported_from(machine, env, *arguments):
    return Path(machine.run(env.python, *arguments).stdout.strip())


def test_a_namesake_beside_the_script(machine, healthy):
    (machine.home / "torch.py").write_text("")
    report = machine.doctor(healthy)
    assert report.codes == ["package-conflict"]
    assert f"file: {imported_from(machine, healthy, '-c', 'import torch; print(torch.__file__)')}" in report.text


def test_run_looks_for_namesakes_beside_the_script_and_not_in_the_working_folder(machine, healthy, tmp_path):
    (machine.home / "torch.py").write_text("")
    script = tmp_path / "job/train.py"
    script.parent.mkdir()
    script.write_text("import torch")
    assert "in place of PyTorch" not in machine.ongpu("run", "--", healthy.python, script).stderr
    (machine.home / "torch.py").rename(script.with_name("torch.py"))
    assert "in place of PyTorch" in machine.ongpu("run", "--", healthy.python, script).stderr


def test_a_folder_or_a_packages_module_of_that_name_hides_nothing(machine, healthy):
    (machine.home / "torch").mkdir()
    assert healthy.site in imported_from(machine, healthy, "-c", "import torch; print(torch.__file__)").parents
    (machine.home / "torch.py").write_text("")
    (machine.home / "__init__.py").write_text("")
    assert machine.doctor(healthy).codes == []


def test_a_namesake_on_pythonpath(machine, healthy, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/torch.py").write_text("")
    assert f"{tmp_path}/tools/torch.py" in machine.set(PYTHONPATH=tmp_path / "tools").doctor(healthy).text


def test_an_older_library_that_another_package_loads_first(machine, env, tmp_path):
    old = library(tmp_path / "old/libnvJitLink.so.12.0.140", soname="libnvJitLink.so.12")
    old.with_name("libnvJitLink.so.12").symlink_to(old.name)
    core = {"kernels": "sm_90", "needs": ["libnvJitLink.so.12"], "rpath": old.parent}
    env.torch(init=CORE.format("").replace("/core.so", "/lib/libtorch_python.so"))
    env.add("early", "1", {"early/__init__.py": CORE.format(""), "early/core.so": core})
    assert machine.run(env.python, "-c", "import torch, early").returncode == 0
    assert "undefined symbol" in machine.run(env.python, "-c", "import early, torch").stderr
    report = machine.doctor(env)
    assert report.codes == ["cuda-version-mismatch?"]
    assert "gets an older nvJitLink than its own if early has loaded that first" in report.text


def test_a_cudnn_for_another_cuda(machine, env):
    env.torch().nvidia("cublas-cu11", "11.11.3.6", "libcublas.so.11")
    folders = "$ORIGIN/../nvidia/cudnn/lib:$ORIGIN/../nvidia/cublas/lib"
    env.add(
        "old",
        "1",
        {"old/core.so": {"kernels": "sm_90", "needs": ["libcublas.so.11", "libcudnn.so.9"], "rpath": folders}},
    )
    assert "old 1 is for CUDA 11, and loads a cuDNN for CUDA 12" in machine.doctor(env).text


def with_vllm(env, requires, **extension):
    binary = {"kernels": "sm_75 sm_90", "needs": ["libtorch_cuda.so", "libcudart.so.12"]} | extension
    hopper = {"kernels": "sm_90a", "needs": ["libnothing.so"]}
    files = {"vllm/__init__.py": "", "vllm/_C.abi3.so": binary, "vllm/_flashmla_C.abi3.so": hopper}
    return env.torch().add("vllm", "0.7.3", files, [requires])


def test_vllm_is_judged_by_its_main_extension_and_moves_with_pytorch(machine, env):
    with_vllm(env, "torch==2.5.1")
    assert machine.gpu("T4").doctor(env).codes == []
    assert machine.gpu("V100").doctor(env).codes == ["gpu-too-old"]
    advice = machine.gpu("5090").doctor(env).text
    assert "vllm>=0.3" in advice and "+cu" not in advice.partition("pip install")[2]


def test_a_part_of_vllm_that_only_some_models_load(machine, env):
    files = {"vllm/_moe_C.abi3.so": {"kernels": "sm_90", "needs": ["libnothing.so"]}}
    files |= {"vllm/__init__.py": "", "vllm/_C.abi3.so": {"kernels": "sm_90"}}
    [finding] = machine.doctor(env.torch().add("vllm", "0.7.3", files))["findings"]
    assert finding["summary"] == "Part of vLLM 0.7.3 will not load: this machine lacks libnothing.so"
    assert finding["severity"] == "note"


@pytest.mark.parametrize(("version", "verdict"), [("0.7.3", "problem"), ("0.7.3+cpu", "ready")])
def test_vllm_without_its_kernels_does_not_run_on_the_cpu_either(machine, env, version, verdict):
    assert machine.doctor(env.torch().add("vllm", version, {"vllm/__init__.py": ""}))["verdict"] == verdict


def test_vllm_gets_its_own_pytorch_back(machine, env):
    report = machine.doctor(with_vllm(env, "torch==2.4.0"))
    assert report.codes == ["package-conflict"]
    assert "torch===2.4.0 vllm==0.7.3" in report.text


def test_verify_is_unknown_for_a_library_that_it_has_no_work_for(machine, env):
    report = machine.report("verify", "--python", with_vllm(env, "torch==2.5.1"), "--framework", "vllm")
    assert (report["verdict"], report["trials"]) == ("unknown", [])
    assert "no test kernels for vLLM" in report["unknown"][0]
