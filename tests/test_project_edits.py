"""A change as an edit of a project's files. The real managers judge such edits in stacks/test_project_managers.py."""

import codecs
import os

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from ongpu.install.indexes import Index
from ongpu.install.parts import Parts
from ongpu.install.planner import Change
from ongpu.install.projects import change_project, ranges
from ongpu.install.projects.scratch import scratch_copy
from ongpu.model.errors import InputError, InstallError
from ongpu.model.projects import Project
from ongpu.model.snapshot import Environment, Package
from tests.support.project_files import T4
from tests.support.wheels import tree

HERE, ELSEWHERE = "sys_platform == 'linux'", "sys_platform != 'linux'"
OLDER = Change(Parts(["torch==2.10.0"]), ["torch"])
CU126 = Change(Parts(["torch==2.14.1+cu126"], index=Index("torch", "cu126")), ["torch"])
GPU_TWIN = Change(Parts(["onnxruntime-gpu[cuda]==1.23.2"]), ["onnxruntime"])
TOOLKIT = Change(Parts(["numpy<2"], conda=["cudatoolkit=10.0", "cudnn>=7.6,<8"]))
FILES = {"pixi": "pixi.toml", "conda": "environment.yml"}
PIXI = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64", "linux-aarch64", "win-64"]\n'


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """The result for a manifest, and its new text."""
    monkeypatch.setenv("ONGPU_TORCH_INDEX", "https://me:hunter2@mirror.example/whl")

    def edited(manager, content, change, torch="2.14.1"):
        path = tmp_path / FILES.get(manager, "pyproject.toml")
        data = content if isinstance(content, bytes) else content.encode()
        path.write_bytes(data)
        environment = Environment("python", "3.11.7", str(tmp_path / "env"), packages=[Package("torch", torch)])
        result = change_project(Project(manager, path, None, None, "default"), change, environment, T4)
        assert path.read_bytes() == data
        return result, result.files.get(path, data).decode()

    return edited


@pytest.mark.parametrize(
    ("before", "change", "after", "is_fault"),
    [
        (["Torch >= 2"], OLDER, [f"Torch >= 2; {ELSEWHERE}", f"torch==2.10.0; {HERE}"], False),
        ([f"torch==2.14.1; {HERE}"], OLDER, [f"torch==2.10.0; {HERE}"], True),
        (["torch==2.10.0"], OLDER, ["torch==2.10.0"], False),
        (["torch; os_name == 'nt'"], OLDER, ["torch; os_name == 'nt'", f"torch; {ELSEWHERE}", f"torch==2.10.0; {HERE}"], False),
        ([f"torch @ https://a.example/t;1.whl ; {HERE}"], OLDER, [f"torch==2.10.0; {HERE}"], True),
        (["torch==2.10.0", f"torchvision~=0.29.0; {HERE}"], OLDER, ["torch==2.10.0", f"torchvision; {HERE}"], True),
        (["torch==2.10.0", "torchvision>=0.20"], OLDER, ["torch==2.10.0", "torchvision>=0.20"], False),
        (["onnxruntime"], GPU_TWIN, [f"onnxruntime; {ELSEWHERE}", f"onnxruntime-gpu[cuda]==1.23.2; {HERE}"], True),
        ([f"jax[cuda13,k8s]; {HERE}"], Change(Parts(["jax[cuda12]==0.10.2"])), [f"jax[cuda12,k8s]==0.10.2; {HERE}"], False),
        ([f"numpy>=1.20; {HERE}"], TOOLKIT, [f"numpy>=1.20,<2; {HERE}"], False),
        (["numpy==1.26.4"], TOOLKIT, ["numpy==1.26.4"], False),
        (["torch"], Change(Parts(["torch==2.14.1"]), ["torch"]), ["torch"], False),
    ],
)  # fmt: skip
def test_standard_requirements(edit, before, change, after, is_fault):
    result, text = edit("uv", b"[project]\ndependencies = " + msgspec.json.encode(before), change)
    assert msgspec.toml.decode(text)["project"]["dependencies"] == after
    assert any("is the fault" in note for note in result.notes) == is_fault
    assert bool(result.files) == bool(result.diff) == (before != after)


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_all_else_stays_byte_for_byte(edit, start, ending):
    def file(*lines):
        text = ending.join(["[project]", "dependencies = [", *lines, "\t'tqdm'", "]", "", "[ tool.ruff ]", "a=1"])
        return start + f"# café \u2028\n{text}".encode()

    _, text = edit("uv", file("\t'torch',  # why"), OLDER)
    assert text.encode() == file(f'\t"torch; {ELSEWHERE}",  # why', f'\t"torch==2.10.0; {HERE}",')


@pytest.mark.parametrize("manager", ["uv", "poetry"])
def test_pythons_that_the_release_lacks_keep_their_own(edit, manager):
    _, text = edit(manager, '[project]\nrequires-python = ">=3.9"\ndependencies = ["torch"]\n', OLDER)
    assert msgspec.toml.decode(text)["project"]["dependencies"] == [
        f"torch; {ELSEWHERE} or python_version < '3.10'",
        f"torch==2.10.0; {HERE} and python_version >= '3.10'",
    ]


@pytest.mark.parametrize(
    ("manager", "text"),
    [
        ("uv", '[project]\ndependencies = ["torch"]\n[tool.ruff]\na = 1\n[build-system]\n[tool.uv]\nindex = []'),
        ("poetry", '[tool.poetry.dependencies]\ntorch = "^2"\n[build-system]\n[tool.ruff]\n'),
        ("pixi", f'{PIXI}[pypi-dependencies]\ntorch = "*"'),
        ("conda", "dependencies:\n- pip:\n  - torch"),
    ],
)
def test_the_index_is_named_without_its_login_and_only_once(edit, manager, text):
    result, text = edit(manager, text, CU126)
    assert text.count("https://mirror.example/whl/cu126") == 1 and "hunter2" not in text + str(result)
    assert any("login" in note for note in result.notes)
    assert not edit(manager, text, CU126)[0].files


def test_poetrys_own_extras_gain_the_gpu_twin(edit):
    text = '[tool.poetry.dependencies]\nonnxruntime = { version = "^1", optional = true }\n[tool.poetry.extras]\nx = ["onnxruntime"]'
    assert msgspec.toml.decode(edit("poetry", text, GPU_TWIN)[1])["tool"]["poetry"] == {
        "dependencies": {
            "onnxruntime": {"version": "^1", "optional": True, "markers": ELSEWHERE},
            "onnxruntime-gpu": {"version": "1.23.2", "extras": ["cuda"], "optional": True, "markers": HERE},
        },
        "extras": {"x": ["onnxruntime", "onnxruntime-gpu"]},
    }


def test_pixis_other_platforms_keep_a_conda_build(edit):
    manifest = msgspec.toml.decode(edit("pixi", f'{PIXI}[dependencies]\npytorch = ">=2"\n', OLDER)[1])
    assert manifest["dependencies"] == {} and manifest["target"]["win-64"] == {"dependencies": {"pytorch": ">=2"}}
    assert list(manifest["target"].values()).count({"pypi-dependencies": {"torch": "==2.10.0"}}) == 1


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (
            "dependencies:\n  - pytorch::pytorch=2.5.1=cpu_0 # why\n  - pytorch-cuda=12.4\n  - onnx\nname: a\n",
            OLDER,
            f"dependencies:\n  # why\n  - onnx\n  - pip\n  - pip:\n      - torch==2.5.1.*; {ELSEWHERE}\n      - torch==2.10.0; {HERE}\nname: a\n",
        ),
        (
            "channels: [conda-forge]\ndependencies:\n- cudatoolkit 10.1  # why\n- numpy",
            TOOLKIT,
            "channels: [conda-forge]\ndependencies:\n- cudatoolkit=10.0  # why\n- numpy<2\n- cudnn>=7.6,<8",
        ),
        (
            "dependencies: [pip, {pip: [torch, tqdm]}]\n",
            OLDER,
            f'dependencies: [pip, {{pip: ["torch; {ELSEWHERE}", "torch==2.10.0; {HERE}", tqdm]}}]\n',
        ),
        ("dependencies:\n- pip\n- pip:  # none\n", OLDER, f"dependencies:\n- pip\n- pip:  # none\n    - torch==2.10.0; {HERE}\n"),
        (
            "dependencies:\n- pip:\n  - --extra-index-url https://a.example/whl/cpu\n  - 'torch==2.10.0'\n",
            OLDER,
            "dependencies:\n- pip:\n  - 'torch==2.10.0'\n",
        ),
    ],
)  # fmt: skip
def test_environment_yml(edit, before, change, after):
    assert edit("conda", before, change, torch="2.5.1+cpu")[1] == after


@pytest.mark.parametrize(("replaced", "moves"), [("torch", True), ("xformers", False)])
def test_condas_build_gives_way_to_the_wheel_of_the_same_version(tmp_path, replaced, moves):
    """A pin that only keeps conda's PyTorch in place, while an extension is replaced, moves nothing."""
    record = {"name": "pytorch", "files": ["lib/python3.11/site-packages/torch-2.10.0.dist-info/METADATA"]}
    (tmp_path / "env/conda-meta").mkdir(parents=True)
    (tmp_path / "env/conda-meta/pytorch-2.10.0-cpu_0.json").write_bytes(msgspec.json.encode(record))
    manifest = tmp_path / "environment.yml"
    manifest.write_text("dependencies:\n- pytorch-cpu\n")
    environment = Environment("python", "3.11.7", str(tmp_path / "env"), "conda", packages=[Package("torch", "2.10.0")])
    change = Change(Parts(["torch==2.10.0"]), [replaced])
    diff = change_project(Project("conda", manifest, None, None), change, environment, T4).diff
    assert ("-- pytorch-cpu" in diff, f"- torch==2.10.0; {HERE}" in diff) == (moves, moves)


def test_a_requirements_file_that_environment_yml_includes(edit, tmp_path):
    path, manifest = tmp_path / "r.txt", "dependencies:\n- pip:\n  - -r r.txt\n"
    path.write_text("-r r.txt\ntqdm \\\n  --hash=sha256:0\ntorch  # why\n")
    after = f"-r r.txt\ntqdm \\\n  --hash=sha256:0\ntorch; {ELSEWHERE}  # why\ntorch==2.10.0; {HERE}\n"
    assert edit("conda", manifest, OLDER)[0].files == {path: after.encode()}
    path.write_text("torch==2.14.1 \\\n  --hash=sha256:0\n")
    with pytest.raises(InstallError, match="pinned with hashes"):
        edit("conda", manifest, OLDER)


def test_a_cpu_extra_is_not_turned_into_a_gpu_one(edit):
    text = '[project.optional-dependencies]\ncpu = ["torch"]\ngpu = ["torch"]\n[tool.uv]\n'
    text += 'conflicts = [[{extra = "gpu"}, {extra = "cpu"}]]\nsources.torch = [{index = "c", extra = "cpu"}]\n'
    with pytest.raises(InstallError, match="uv sync --extra gpu"):
        edit("uv", text + 'index = [{name = "c", url = "https://a.example/cpu"}]', OLDER, torch="2.14.1+cpu")


@pytest.mark.parametrize(
    ("manager", "content", "message"),
    [
        ("uv", "[project", "not valid TOML"),
        ("poetry", b"# caf\xe9", "not UTF-8"),
        ("conda", "dependencies: [", "not valid YAML"),
        ("conda", "dependencies: 3", "not a list"),
        ("uv", "[project]\ndependencies = ['torch']\n[tool.uv.sources]\ntorch = 3", "a form that"),
        ("poetry", "[tool.poetry.dependencies]\ntorch = { version = 2 }", "a form that"),
    ],
)
def test_a_file_that_cannot_be_edited(edit, manager, content, message):
    with pytest.raises(InputError, match=message):
        edit(manager, content, OLDER)


@pytest.mark.parametrize(
    ("theirs", "pips"), [("^0.29.1", ">=0.29.1,<0.30"), ("^2.1", ">=2.1,<3"), ("~2.1.3", ">=2.1.3,<2.2"), ("2.*", "==2.*"), ("*", "")]
)  # fmt: skip
def test_poetrys_ranges(theirs, pips):
    assert ranges.from_poetry(theirs) == [SpecifierSet(pips)]


@pytest.mark.parametrize(("theirs", "pips"), [("=2.1", "==2.1.*"), (">=2,!=2.1.*", ">=2,!=2.1.*"), ("2.1|2.2", "")])
def test_condas_ranges(theirs, pips):
    assert ranges.from_conda(theirs) == SpecifierSet(pips)


_CLAUSES = st.sampled_from([f"{sign}{version}" for sign in ("<", "<=", ">", ">=", "==", "!=") for version in ("1", "1.1", "2")] + ["==1.*", "!=1.1.*", "~=1.1"])  # fmt: skip
_RANGES = st.lists(_CLAUSES, max_size=2).map(lambda clauses: SpecifierSet(",".join(clauses)))


@given(_RANGES, _RANGES)
def test_ranges_relate_as_their_versions_do(one, other):
    versions = [f"{major}.{minor}.{patch}" for major in range(4) for minor in range(4) for patch in range(2)]
    first, second = set(one.filter(versions)), set(other.filter(versions))
    assert (ranges.overlap(one, other), ranges.within(one, other)) == (bool(first & second), first <= second)


def test_the_copy_for_locking_keeps_the_users_files_from_a_build(tmp_path):
    texts = {"app/pyproject.toml": "a = { path = '../lib' }", "lib/setup.py": "", "lib/src/lib/_version.py": "1"}
    for name, text in (texts | {"app/data/big": "", "README.md": "ours"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    before, manifest = tree(tmp_path), tmp_path / "app/pyproject.toml"
    with scratch_copy([manifest], {manifest: b"new"}) as copy:
        root = copy.path(manifest.parent)
        (root / "../lib/src/lib/_version.py").write_text("2")
        (root / "../lib/src/lib.egg-info").mkdir()
        assert (root / "../README.md").read_text() == "ours" and (root / "data").is_symlink()
        (root / "x.lock").write_text(f'"{os.path.relpath(tmp_path / "w h.whl", root)}" "../lib" "{root}/a"')
        assert copy.read_lock(tmp_path / "app/x.lock") == f'"../w h.whl" "../lib" "{tmp_path}/app/a"'
    assert tree(tmp_path) == before and not root.exists()
