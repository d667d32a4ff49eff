"""Each format of lock file: which packages an install gets, the edit, and damaged files."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.markers import Marker

from ongpu.locks.installs import Installs
from ongpu.locks.markers import holds
from ongpu.locks.reading import LARGEST_FILE, open_lock
from ongpu.model.locks import LockPlatform
from ongpu.model.markers import marker_facts
from ongpu.model.snapshot import VERSION, Driver, Environment, Host, Snapshot
from tests.support.locks import EXTRAS, apply, codes, judged, publish_with_libraries
from tests.support.project_files import CASES, PROJECT
from tests.support.projects import manage

LINUX = LockPlatform("Linux", "x86_64", "3.12.4")
UV = """version = 1
requires-python = ">=3.9"

[[package]]
name = "app"
version = "1"
source = { virtual = "." }
dependencies = [
    { name = "torch", version = "1.12.1", source = { registry = "https://example.org/simple" }, marker = "python_full_version < '3.11'" },
    { name = "torch", version = "2.13.0+cpu", source = { registry = "https://example.org/whl/cpu" }, marker = "python_full_version >= '3.11'" },
]

[[package]]
name = "torch"
version = "1.12.1"
source = { registry = "https://example.org/simple" }
wheels = [
    { url = "https://example.org/torch-1.12.1-cp310-cp310-manylinux1_x86_64.whl", hash = "sha256:00" },
]

[[package]]
name = "torch"
version = "2.13.0+cpu"
source = { registry = "https://example.org/whl/cpu" }
wheels = [
    { url = "https://example.org/torch-2.13.0%2Bcpu-cp312-cp312-manylinux_2_28_x86_64.whl" },
]
"""
PYLOCK = """lock-version = "1.0"
created-by = "hand"
extras = ["CPU", "gpu"]
dependency-groups = ["default", "trees"]
default-groups = ["default"]

[[packages]]
name = "torch"
marker = "'cpu' in extras"
archive = { url = "https://example.org/torch-2.5.1%2Bcpu-py3-none-any.whl" }

[[packages]]
name = "torch"
version = "1.12.1"
marker = "'gpu' in extras and 'cpu' not in extras and 'default' in dependency_groups"

[[packages.wheels]]
name = "torch-1.12.1-cp39-abi3-manylinux1_x86_64.whl"

[[packages]]
name = "xgboost"
version = "3.4.1"
marker = "'trees' in dependency_groups"
"""
POETRY = """[[package]]
name = "torch"
version = "1.12.1"
optional = true
groups = ["main", "ml"]
markers = {main = "extra == \\"gpu\\" and sys_platform == \\"linux\\""}
files = [
    {file = "torch-1.12.1-cp310-cp310-manylinux1_x86_64.whl", hash = "sha256:00"},
]

[extras]
gpu = ["torch"]

[metadata]
lock-version = "2.1"
python-versions = "^3.9"
content-hash = "00"
"""
POETRY_1 = re.sub(r"groups = .*\nmarkers = .*\n", "", POETRY).replace('"2.1"', '"2.0"')


def pixi_lock(environments):
    """The text for a dict of environments, each a dict of platforms with the stems of conda's files."""
    lines, files = ["version: 6", "environments:"], {}
    for name, platforms in environments.items():
        lines += [f"  {name}:", "    channels:", "    - url: https://example.org/channel/", "    packages:"]
        for platform, stems in platforms.items():
            own = [f"- conda: https://example.org/channel/{platform}/{stem}.conda" for stem in stems]
            lines += [f"      {platform}:", *(f"      {line}" for line in own)]
            files |= dict.fromkeys(own)
    return "\n".join([*lines, "packages:", *files, ""])


@pytest.fixture
def write(tmp_path):
    def written(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return written


@pytest.fixture
def locked(made, tmp_path):
    """Locks a project with real uv."""
    publish_with_libraries(tmp_path / "indexes")

    def lock(files):
        root = made("uv", files)
        manage("uv", root, "lock")
        return root / "uv.lock"

    return lock


@pytest.mark.parametrize("case", ["uv", "uv pinned", "uv group", "uv source", "uv workspace"])
def test_the_edit_makes_the_lock_ready(locked, case):
    lock = locked(CASES[case])
    report = judged(lock, driver="535")
    assert codes(report) == ["driver-too-old"] and codes(judged(lock)) == ["ready"]
    remedy = report.findings[0].remedy
    assert remedy.commands == [["uv", "lock"]]
    apply(remedy.diff, lock.parent)
    manage("uv", lock.parent, "lock")
    assert judged(lock, driver="535").builds[0].version == "2.14.1+cu126"
    assert codes(judged(lock, driver="535")) == ["ready"]


def test_conflicting_extras(locked, machine):
    lock = locked(EXTRAS)
    expected = {
        "cpu": ["cpu-only-build"],
        "cu126": ["ready"],
        "cu130": ["driver-too-old"],
        "docs": ["framework-missing"],
    }
    assert {name: codes(judged(lock, driver="535", extras=[name])) for name in expected} == expected
    report = judged(lock, driver="535")
    assert report.verdict == "ready" and report.context[0].endswith("with cu126")
    assert report.context[-2:] == ["Also: --with cpu is cpu-only-build", "Also: --with cu130 is driver-too-old"]
    assert codes(judged(lock, "K80", "470")) == ["gpu-too-old"]
    for names, words in ((["cpu", "cu126"], "conflict"), (["cuda"], "It has cpu, cu126, cu130 and docs")):
        done = machine.ongpu("doctor", "--lock", lock, *(f"--with={name}" for name in names))
        assert done.returncode == 2 and words in done.stderr


def test_a_plain_install_is_judged_if_it_has_a_build(locked):
    lock = locked(EXTRAS.replace('["unrelated"]', '["trainer"]'))
    report = judged(lock, driver="535")
    assert codes(report) == ["driver-too-old"]
    assert report.findings[0].remedy.text.startswith("Install with `uv sync --extra cu126`")


def test_default_groups_give_way_to_a_chosen_one(locked):
    groups = '[dependency-groups]\nold = ["torch==2.10.0"]\nnew = ["torch>=2.14"]\n'
    lock = locked(
        f'{PROJECT}{groups}[tool.uv]\ndefault-groups = ["new"]\nconflicts = [[{{ group = "old" }}, {{ group = "new" }}]]\n'
    )
    assert codes(judged(lock, driver="535")) == ["driver-too-old"]
    assert codes(judged(lock, driver="535", extras=["old"])) == ["ready"]


def test_what_uv_exports_and_a_scripts_lock(locked):
    root = locked(CASES["uv source"]).parent
    manage("uv", root, "export", "-o", "pylock.toml")
    manage("uv", root, "export", "-o", "requirements.txt")
    (root / "job.py").write_text('# /// script\n# dependencies = ["trainer"]\n# ///\n')
    manage("uv", root, "lock", "--script", "job.py")
    for name in ("pylock.toml", "requirements.txt", "job.py.lock"):
        assert [codes(judged(root / name, driver=driver, framework="torch")) for driver in ("535", "580")] == [
            ["driver-too-old"],
            ["ready"],
        ]


def test_which_python(write):
    lock = write("uv.lock", UV)
    assert judged(lock).python.version in ("3.10", "3.12")  # the only ones with a wheel
    assert codes(judged(lock, python_version="3.12")) == ["cpu-only-build"]
    assert codes(judged(lock, python_version="3.9")) == ["unsupported-platform"]
    write(".python-version", "cpython@3.10\n")
    assert codes(judged(lock)) == ["ready"]
    for wrong in ("3.8", "three"):
        with pytest.raises(ValueError, match="Python"):
            judged(lock, python_version=wrong)


def test_a_lock_for_another_system(write):
    for_windows = UV.replace("manylinux1_x86_64", "win_amd64").replace(
        "\n\n", "\nsupported-markers = [\"os_name == 'nt'\"]\n\n", 1
    )
    report = judged(write("uv.lock", for_windows), python_version="3.10")
    assert "Windows" in report.context[0] and "wheel for Windows has no CUDA" in report.findings[0].summary
    with pytest.raises(ValueError, match="not locked for Linux or Windows"):
        judged(write("uv.lock", for_windows.replace("os_name == 'nt'", "sys_platform == 'darwin'")))


def test_pylock(write):
    lock = write("pylock.train.toml", PYLOCK)
    assert codes(judged(lock, driver="535")) == ["ready"]
    assert codes(judged(lock, extras=["cpu"])) == ["cpu-only-build"]
    assert codes(judged(lock, driver="535", extras=["gpu", "trees"])) == ["driver-too-old"]


@pytest.mark.parametrize("text", [POETRY, POETRY_1], ids=["2", "1"])
def test_poetry_extras_and_optional_groups(write, text):
    lock = write("poetry.lock", text)
    assert codes(judged(lock, "A100")) == ["gpu-too-new"]
    main = '[tool.poetry.dependencies]\ntorch = { version = "*", optional = true }\n'
    write("pyproject.toml", f'{main}[tool.poetry.group.ml]\noptional = true\ndependencies = {{ torch = "*" }}\n')
    assert judged(lock).context[0].endswith("for Python 3.10, with ml")
    assert codes(judged(lock, extras=["gpu"])) == ["ready"]


@pytest.mark.parametrize(("machine", "version"), [("x86_64", "2.1.0"), ("aarch64", "2.5.1")])
def test_a_lock_from_poetry_1_for_another_processor(write, machine, version):
    packages = "".join(f'[[package]]\nname = "torch"\nversion = "{one}"\nfiles = []\n' for one in ("2.1.0", "2.5.1"))
    lock = write("poetry.lock", f'{packages}[metadata]\nlock-version = "2.0"\ncontent-hash = "0"\n')
    for_x86 = """{ version = "2.1.0", markers = "platform_machine == 'x86_64'" }"""
    for_arm = """{ version = "2.5.1", markers = "platform_machine == 'aarch64'" }"""
    write("pyproject.toml", f"[tool.poetry.dependencies]\ntorch = [{for_x86}, {for_arm}]\n")
    assert open_lock(lock).contents(LockPlatform("Linux", machine, "3.11.9"), []).entries["torch"].version == version


@pytest.mark.parametrize(
    ("stems", "driver", "expected"),
    [
        (["pytorch-2.10.0-cpu_mkl_py312_h0_100", "libtorch-2.10.0-cpu_mkl_h0_100"], "580", ["cpu-only-build"]),
        (["pytorch-2.10.0-cuda129_mkl_py312_h0_300"], "535", ["unknown"]),
        (["pytorch-2.10.0-cuda130_mkl_py312_h0_300", "torchvision-0.25.0-cuda130_py312_h0_0"], "535", ["driver-too-old"]),
        (["pytorch-2.3.0-py3.12_cuda12.1_cudnn8.9.2_0"], "470", ["driver-too-old"]),
        (["jax-0.10.2-pyhd8ed1ab_0", "jaxlib-0.10.2-cpu_py312h0_1", "cuda-version-12.9-h0_3"], "580", ["cpu-only-build"]),
        (["onnxruntime-1.24.2-py312h0_0_cuda", "cuda-version-13.0-h0_3"], "535", ["driver-too-old"]),
        (["cupy-13.6.0-py312h0_2", "cuda-version-13.0-h0_3"], "535", ["driver-too-old"]),
        (["llama-cpp-python-0.3.16-py312h0_1", "llama.cpp-6191-cpu_mkl_h0_1"], "580", ["cpu-only-build"]),
        (["libtorch-2.10.0-cpu_mkl_h0_100"], "580", ["framework-missing"]),
    ],
)  # fmt: skip
def test_conda_builds(write, stems, driver, expected):
    lock = write("pixi.lock", pixi_lock({"default": {"linux-64": ["python-3.12.4-h0_0", *stems]}}))
    assert codes(judged(lock, driver=driver)) == expected


def test_a_wheel_takes_the_place_of_condas_cpu_build_of_that_version(write):
    lock = write("pixi.lock", pixi_lock({"default": {"linux-64": ["python-3.12.4-h0_0", "pytorch-2.10.0-cpu_h0_0"]}}))
    write("pixi.toml", '[workspace]\nplatforms = ["linux-64"]\n[dependencies]\npytorch = "*"\n')
    diff = judged(lock).findings[0].remedy.diff
    assert '-pytorch = "*"' in diff and '+torch = "==2.10.0"' in diff


@pytest.mark.parametrize(("version", "glibc", "is_refused"), [("4.5.0", "2.41", True), ("4.5.0", "2.40", False), ("4.6.0", "2.41", False)])  # fmt: skip
def test_an_executable_stack_under_this_machines_glibc(write, version, glibc, is_refused):
    lock = open_lock(write("requirements.txt", f"ctranslate2=={version}\n"))
    machine = Snapshot(VERSION, Host(glibc=glibc), Driver(), Environment("", ""))
    install, _ = Installs(lock, machine, "3.12").to_report([])
    assert ("compiler-mismatch" in codes(install.diagnosis)) == is_refused


def test_pixi_environments_and_platforms(write):
    cpu, cuda = (["python-3.12.4-h0_0", f"pytorch-2.10.0-{kind}_py312_h0_0"] for kind in ("cpu", "cuda129"))
    lock = write("pixi.lock", pixi_lock({"default": {"osx-arm64": cuda, "linux-64": cpu}, "gpu": {"linux-64": cuda}}))
    assert judged(lock).findings[0].remedy.text.startswith("Install with `pixi install -e gpu`")
    assert codes(judged(lock, extras=["gpu"])) == ["unknown"]
    lock = write("pixi.lock", pixi_lock({"default": {"osx-arm64": cpu}, "gpu": {"linux-aarch64": cuda}}))
    assert judged(lock).context[0].endswith("Linux aarch64 for Python 3.12, with gpu")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "# für uns\n-r base.txt\n"),
        ("renamed.lock", UV),
        ("pylock.toml", PYLOCK),
        ("poetry.lock", POETRY),
    ],
)
def test_files_as_windows_saves_them(write, name, text, encoding):
    write("base.txt", "-c constraints.txt\ntorch\n")
    write("constraints.txt", "torch==2.5.1\njax==0.10.2\n")
    expected = judged(write(name, text))
    assert expected.builds and judged(write(name, text.replace("\n", "\r\n").encode(encoding))) == expected


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("uv.lock", "", "empty"),
        ("uv.lock", UV[:-30], "is damaged"),
        ("uv.lock", UV[: UV.index('[[package]]\nname = "torch"')], "needs `torch`"),
        ("uv.lock", UV.replace("version = 1", "version = 2"), "newer than ongpu"),
        ("uv.lock", UV.replace('source = { virtual = "." }', ""), "has no `source`"),
        ("uv.lock", UV.replace("version < '3.11'", "version <"), "is not a marker"),
        ("uv.lock", UV.replace("\n\n", "\n<<<<<<< HEAD\n", 1), "merge conflict"),
        ("uv.lock", "a = " + "[" * 5000, "is damaged"),
        ("pylock.toml", PYLOCK.replace('"3.4.1"', "3.4"), "is damaged"),
        ("poetry.lock", POETRY.replace('["main", "ml"]', "3"), "is damaged"),
        ("pixi.lock", "version: 6\nenvironments: [", "is damaged"),
        ("pixi.lock", "version: 99\nenvironments: {}\n", "99"),
        ("pyproject.toml", PROJECT, "is a manifest"),
        ("Cargo.lock", 'version = 3\n[[package]]\nname = "serde"\n', "not a lock file that ongpu reads"),
        ("Pipfile.lock", '{"default": {}}', "not a lock file that ongpu reads"),
        ("environment.yml", "dependencies:\n- pytorch\n", "not a lock file that ongpu reads"),
        ("README.md", "This is a project.\n", "line 1"),
        ("model.bin", bytes(range(256)) * 9, "binary"),
    ],
)
def test_bad_files(write, name, text, words):
    with pytest.raises(ValueError, match=words):
        judged(write(name, text))


def test_what_is_no_small_file_gives_one_line_and_code_2(machine, write, tmp_path):
    os.truncate(write("uv.lock", UV), LARGEST_FILE + 1)
    os.mkfifo(tmp_path / "pipe")
    for name, words in (
        ("uv.lock", "too large"),
        ("pipe", "not a regular file"),
        (".", "a folder"),
        ("none", "No such"),
    ):
        done = machine.ongpu("doctor", "--lock", tmp_path / name)
        assert done.returncode == 2 and words in done.stderr and not done.stdout


ATOMS = st.sampled_from(["os_name == 'posix'", '"arm" in platform_machine', "python_version<'3.9'", "extra != 'a_b'", "extra == 'a-b'", "'or (' not in sys_platform"])  # fmt: skip
MARKERS = st.recursive(
    ATOMS, lambda one: st.builds(str.format, st.sampled_from(["{} and {}", "{} or {}", "({})", "({})or({})"]), one, one)
)


@given(MARKERS)
def test_markers_agree_with_packaging(marker):
    assert holds(marker, LINUX, ["a-b"]) == Marker(marker).evaluate(marker_facts(*LINUX) | {"extra": "a-b"})
