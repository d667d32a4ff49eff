"""`setup -r` reads the files of uv, Poetry, pixi and conda, and names what it does not follow."""

import pytest

from ongpu.install.manifests.versions import from_poetry
from ongpu.install.request import parse
from ongpu.model.errors import InputError
from tests.support.environments import CU124
from tests.support.wheels import torch_wheel, wheel

UV = """
[project]
name = "demo"
requires-python = ">=3.10,<3.13"
dependencies = ["torch>=2.4,<2.6", "tqdm[slack]>=4; os_name == 'posix'", "tool"]
optional-dependencies = { plots = ["matplotlib"] }

[tool.uv.sources]
torch = [{ index = "cpu", marker = "sys_platform == 'darwin'" }, { index = "gpu", marker = "sys_platform == 'linux'" }]
tool = { git = "https://example.com/tool.git", tag = "v1" }

[[tool.uv.index]]
name = "cpu"
url = "https://example.com/whl/cpu"
explicit = true

[[tool.uv.index]]
name = "gpu"
url = "https://example.com/whl/cu118"
explicit = true
"""
POETRY = """
[tool.poetry.dependencies]
python = "^3.10"
torch = "~2.5.0"
tqdm = { version = "^4.66", extras = ["slack"] }
six = [{ version = "1.15.0", python = "<3.8" }, { version = "*", python = ">=3.8" }]
pywin32 = { version = "*", platform = "win32" }
plots = { version = "1", optional = true }

[tool.poetry.group.dev.dependencies]
pytest = "*"
"""
PIXI = """
[tool.pixi.dependencies]
python = "3.10.*"
pytorch-gpu = ">=2.4,<2.6"
cuda-version = "11.8.*"
numpy = "*"

[tool.pixi.target.linux.dependencies]
numpy = "<2"

[tool.pixi.pypi-dependencies]
tqdm = { version = ">=4", extras = ["slack"] }
"""
CONDA = """
name: demo
channels: [pytorch, nvidia]
dependencies:
  - python=3.10
  - pytorch::pytorch=2.1.2=py3.10_cuda11.8_cudnn8.7.0_0
  - torchvision
  - pytorch-cuda=11.8
  - numpy>=1.24,<2
  - opencv
  - ffmpeg
  - pip:
      - tqdm==4.66.1
      - -r more.txt
"""


def read(tmp_path, name, text):
    (tmp_path / "more.txt").write_text("six")
    (tmp_path / name).write_text(text)
    return parse([], [tmp_path / name])


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [
        ("^1.2.3", ">=1.2.3,<2"), ("^0.2.3", ">=0.2.3,<0.3"), ("^0.0.3", ">=0.0.3,<0.0.4"), ("^0.0", ">=0.0,<0.1"),
        ("^0", ">=0,<1"), ("~1.2.3", ">=1.2.3,<1.3"), ("~1", ">=1,<2"), ("~=1.2", "~=1.2"), ("1.2.*", "==1.2.*"),
        ("*", ""), (">= 1.2, < 1.5", ">=1.2,<1.5"), (">=1 <2", ">=1,<2"), ("2.1.0+cu118", "==2.1.0+cu118"),
    ],
)  # fmt: skip
def test_poetrys_constraints(constraint, specifier):
    assert from_poetry(constraint) == specifier


def test_uv(tmp_path):
    request = read(tmp_path, "pyproject.toml", UV)
    assert (request.frameworks, request.cuda, request.pythons) == ({"torch": ">=2.4,<2.6"}, {"torch": "11.8"}, ">=3.10,<3.13")  # fmt: skip
    assert request.others == [
        "--find-links https://example.com/whl/cu118/torch/",
        "tqdm[slack]>=4; os_name == 'posix'",
        "tool @ git+https://example.com/tool.git@v1",
    ]
    assert request.left_out == ["pyproject.toml: extras and groups are not installed: plots"]


def test_poetry(tmp_path):
    request = read(tmp_path, "pyproject.toml", POETRY)
    assert (request.frameworks, request.pythons) == ({"torch": ">=2.5.0,<2.6"}, ">=3.10,<4")
    assert request.others == ["tqdm[slack]>=4.66,<5", 'six==1.15.0 ; python_version < "3.8"', 'six ; python_version >= "3.8"']  # fmt: skip
    assert ["plots" in request.left_out[0], request.left_out[1].endswith("dev")] == [True, True]


@pytest.mark.parametrize(("name", "text"), [("pyproject.toml", PIXI), ("pixi.toml", PIXI.replace("tool.pixi.", ""))])
def test_pixi(tmp_path, name, text):
    request = read(tmp_path, name, text)
    assert (request.frameworks, request.pythons, request.project_cuda) == ({"torch": ">=2.4,<2.6"}, "==3.10.*", "11.8")
    assert request.others == ["numpy<2", "tqdm[slack]>=4"]


def test_condas_file_becomes_a_plan(machine):
    read(machine.home, "environment.yml", CONDA)
    report = machine.offline("/nonexistent").report("setup", "-r", "environment.yml", "--dry-run")
    wanted = ["torch==2.1.2+cu118", "numpy<2", "torchvision==0.16.2+cu118", "numpy>=1.24,<2", "opencv-python"]
    assert (report["plan"]["python"], report["plan"]["packages"]) == ("3.10", [*wanted, "tqdm==4.66.1", "six"])
    assert report.codes == ["package-conflict?"] and "ffmpeg" in report.text


def test_a_project_is_installed_with_its_own_paths_and_what_is_left_out_is_said(machine, tmp_path):
    wheel(tmp_path / "wheels", "pip", "99")
    torch_wheel(tmp_path / "wheels", "2.5.1", "12.4", CU124)
    wheel(tmp_path / "my libs", "mine", "1")
    text = '[project]\ndependencies = ["torch==2.5.1", "mine"]\n[dependency-groups]\ndev = []\n[tool.uv.sources]\n'
    (tmp_path / "pyproject.toml").write_text(text + 'mine = { path = "my libs/mine-1-py3-none-any.whl" }')
    report = machine.offline(tmp_path / "wheels").report("setup", "-r", "../pyproject.toml", "--yes", "--no-verify")
    assert (report["verdict"], report["plan"]["add"]) == ("ready", ["mine==1", "pip==99", "torch==2.5.1"])
    assert "groups are not installed: dev" in report.text


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("pyproject.toml", "[project", "cannot read"),
        ("pyproject.toml", "[project]\ndependencies = 'torch'", "project.dependencies"),
        ("pyproject.toml", "[project]\ndynamic = ['dependencies']", "dynamic"),
        ("pyproject.toml", "[project]\nrequires-python = 'new'\ndependencies = ['torch']", "Python versions"),
        ("pyproject.toml", UV.replace("cu118", "cpu"), "CPU-only"),
        ("pyproject.toml", UV.replace('name = "gpu"', 'name = "other"'), "does not define"),
        ("environment.yml", "dependencies: [a", "cannot read"),
        ("environment.yml", "- torch", "cannot read"),
        ("environment.yml", "dependencies: [pytorch, cpuonly]", "CPU-only"),
        ("environment.yml", "dependencies: ['numpy>>1']", "not a conda package"),
        ("requirements.txt", "torch\n--no-such-option", "line 2"),
    ],
)
def test_bad_files(tmp_path, name, text, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, name, text)


def test_a_project_is_read_for_the_planned_python_and_processor(tmp_path):
    uv, pixi = tmp_path / "pyproject.toml", tmp_path / "pixi.toml"
    source = """tool = { url = "https://example.com/old.whl", marker = "python_version < '3.9'" }"""
    uv.write_text(f'[project]\ndependencies = ["tool"]\n[tool.uv.sources]\n{source}\n')
    assert [("old.whl" in parse([], [uv], python).others[0]) for python in ("3.8", "3.12")] == [True, False]
    pixi.write_text('[pypi-dependencies]\ntorch = "*"\n[target.linux-aarch64.pypi-dependencies]\narm = "*"\n')
    assert [parse([], [pixi], machine=machine).others for machine in ("aarch64", "x86_64")] == [["arm"], []]
