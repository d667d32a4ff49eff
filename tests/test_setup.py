"""Choosing builds, and setting up an environment from tiny wheels."""

import http.server
import json
import subprocess
import threading
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ongpu.catalog import cards, cuda
from ongpu.cli.setup import command as setup_command
from ongpu.frameworks import releases
from ongpu.install import pip_settings
from ongpu.install.choose import Platform
from ongpu.install.emit import FORMATS
from ongpu.install.parts import Parts
from ongpu.install.request import Request
from ongpu.install.setup_plan import SetupPlan, make_plan
from ongpu.model.fit import RUNS, fit
from ongpu.model.versions import numbers, older
from tests.support.environments import CU124, MODERN
from tests.support.wheels import torch_wheel, wheel

NAMES = ("torch", "tensorflow", "jax", "cupy", "onnxruntime")
CAPABILITIES = sorted({model.capability for model in cards._table().values()})


def plan(machine, *arguments):
    return machine.offline("/nonexistent").report("setup", "--dry-run", *arguments)


@given(
    st.sampled_from(NAMES), st.sampled_from(CAPABILITIES), st.sampled_from(list(cuda.DRIVERS.values())),
    st.sampled_from(["2.17", "2.27", "2.39"]), st.sampled_from([None, "3.6", "3.9", "3.12"]), st.booleans(), st.data(),
)  # fmt: skip
def test_every_plan_fits_and_no_newer_build_would(name, capability, driver, glibc, python, own_index, data):
    rows, offer = releases(name), cuda.offer(capability, driver)
    version = data.draw(st.sampled_from(rows)).version
    specifier = SpecifierSet(data.draw(st.sampled_from(["", f"=={version}", f"<={version}", f">={version}"])))

    def works(row):
        kernels = fit(row.needs, offer) in RUNS if row.targets else fit(row.needs, offer) == "unknown"
        knows_card = (
            row.targets
            or "." not in row.cuda
            or fit(cuda.needs(row.cuda, cuda.possible_targets(row.cuda)), offer) != "gpu-too-new"
        )
        cudnn = not older(capability, cuda.lowest_card_of_cudnn(row.cudnn))
        platform = row.machine == "x86_64" and numbers(row.glibc) <= numbers(glibc) and python in (None, *row.pythons)
        return (
            kernels
            and knows_card
            and cudnn
            and platform
            and (own_index or not row.index)
            and specifier.contains(row.version)
        )

    platform = Platform((offer,), ("the card",), "x86_64", glibc, python, own_index)
    chosen, findings = make_plan(Request({name: specifier}, []), platform, None, "3.11")
    if chosen:
        [row] = chosen.releases
        assert works(row) and chosen.python in row.pythons
        assert not any(works(other) and Version(other.version) > Version(row.version) for other in rows)
        assert all(Requirement(line) for line in chosen.parts.wheels)
    else:
        assert not any(map(works, rows))
        assert findings[0].severity == "error" and findings[0].remedy.text


@pytest.mark.parametrize("name", NAMES)
def test_the_catalogue_is_whole(name):
    for row in releases(name):
        assert row.pythons and cuda.driver_for(row.cuda, row.system), row
        assert row.targets or name == "cupy", row


@pytest.mark.parametrize(
    ("request_", "card", "version", "packages", "cuda_"),
    [
        ("torch==2.14.1", "H100", "580.65", ["torch==2.14.1"], "13.0"),
        ("torch==2.14.1", "T4", "535.104", ["torch==2.14.1+cu126"], "12.6"),
        ("torch", "1080 Ti", "580.65", ["torch==2.14.1+cu126"], "12.6"),
        ("torch==2.5.1+cu118", "H100", "580.65", ["torch==2.5.1+cu118"], "11.8"),
        ("torchvision==0.20.1", "H100", "580.65", ["torch==2.5.1", "torchvision==0.20.1"], "12.4"),
        (
            "tensorflow==2.0.0 keras==2.3.0",
            "M60",
            "418.87",
            ["tensorflow-gpu==2.0.0", "protobuf<3.21", "h5py<3", "keras==2.3.0"],
            "10.0",
        ),
        (
            "tensorflow[and-cuda]==2.20.0",
            "V100",
            "580.65",
            ["tensorflow[and-cuda]==2.20.0", "nvidia-cudnn-cu12==9.10.2.21"],
            "12.5",
        ),
        ("jax==0.10.2", "T4", "535.104", ["jax[cuda12]==0.10.2"], "12.1"),
        ("jax[cuda12]==0.10.2", "H100", "580.65", ["jax[cuda12]==0.10.2"], "12.1"),
        ("cupy-cuda13x==14.1.1", "H100", "580.65", ["cupy-cuda13x[ctk]==14.1.1"], "13"),
        ("cupy-cuda100==7.8.0", "T4", "580.65", ["cupy-cuda100==7.8.0"], "10.0"),
        ("torch==2.5.1 torchaudio", "H100", "580.65", ["torch==2.5.1", "torchaudio", "torchaudio<2.11"], "12.4"),
        ("torch torchvision<0.21", "H100", "580.65", ["torch==2.5.1", "torchvision<0.21"], "12.4"),
        ("jax==0.10.2", "H100", "580.65", ["jax[cuda13]==0.10.2"], "13"),
        ("jax==0.10.2 torch==2.10.0", "H100", "580.65", ["jax[cuda13]==0.10.2", "torch==2.10.0+cu130"], "13"),
        ("chainer", "K80", "418.87", ["cupy-cuda101==7.8.0", "chainer==7.8.1", "setuptools<60", "numpy<1.24"], "10.1"),
    ],
)
def test_plans(machine, request_, card, version, packages, cuda_):
    report = plan(machine.gpu(card, driver=version), *request_.split())
    assert (report["verdict"], report["plan"]["packages"], report["plan"]["cuda"]) == ("ready", packages, cuda_)


def test_it_says_why_newer_builds_were_passed_over(machine):
    text = machine.gpu("1080 Ti").ongpu("setup", "torch", "--dry-run").stdout
    assert "needs compute capability 7.5, and NVIDIA GeForce GTX 1080 Ti has 6.1" in text


def test_story_2_names_the_exact_versions_and_the_manual_step(machine):
    report = plan(machine, "tensorflow==0.10.0", "--gpu", "K520", "--driver", "352.99")
    assert report["plan"]["python"] == "3.5"
    assert "cuDNN 5.1 for CUDA 7.5" in report["plan"]["manual"][1]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("tensorflow==1.9.0 --gpu K520 --driver 418", "gpu-too-old", "compute capability 3.5 or more"),
        ("tensorflow==2.21.0 --gpu T4 --driver 470", "driver-too-old", "driver 580"),
        ("torch==2.5.1 --gpu 5090 --driver 580", "gpu-too-new", "Ask for torch==2.7.0"),
        ("torch --gpu 5090 --driver 535", "driver-too-old", "open kernel modules"),
        ("tensorflow==2.0.0 --python-version 3.12 --gpu T4", "unsupported-platform", "Python 3.7"),
        ("tensorflow==2.0.0 jax --gpu T4", "package-conflict", "of its own"),
    ],
)
def test_nothing_fits(machine, arguments, code, words):
    report = plan(machine, *arguments.split())
    assert (report["plan"], report.codes) == (None, [code])
    assert words in report.text


def test_the_release_to_ask_for_is_of_the_framework_that_was_named(machine):
    assert "Ask for chainer==3.5.0" in plan(machine, "chainer", "--gpu", "K80", "--driver", "352.99").text


def test_no_gpu_has_no_plan(bare):
    report = plan(bare, "torch")
    assert (report["plan"], report.codes) == (None, ["no-gpu"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirements_files(machine, encoding):
    (machine.home / "base.txt").write_text("torch==2.5.1 \\\n    --hash=sha256:00\n")
    text = "# für das Training\r\n-r base.txt\r\n\r\ntqdm>=4  # bars\r\njax; sys_platform == 'darwin'\r\n-e .\r\n"
    (machine.home / "requirements.txt").write_bytes(text.encode(encoding))
    assert plan(machine, "-r", "requirements.txt")["plan"]["packages"] == [
        "torch==2.5.1 --hash=sha256:00",
        "tqdm>=4",
        "-e .",
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "nothing to install"),
        (["torch=2.5"], "not a requirement"),
        (["torch==0.0.7"], "no GPU build of PyTorch matches"),
        (["tensorflow-cpu"], "CPU-only build"),
        (["-r", "nowhere.txt"], "No such file"),
        (["-r", "loop.txt"], "includes itself"),
        (["-r", "bad.txt"], "bad.txt, line 2"),
        (["torch", "--env", "."], "ongpu did not make it"),
        (["torch", "--env", "bad.txt"], "ongpu did not make it"),
    ],
)
def test_bad_input(machine, arguments, words):
    (machine.home / "loop.txt").write_text("-r loop.txt")
    (machine.home / "bad.txt").write_text("torch\ntorch 2\n")
    done = machine.offline("/nonexistent").ongpu("setup", "--yes", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_emitted_files_keep_the_users_text_as_text(machine):
    def emitted(form):
        return (
            machine.gpu("M60", driver="418.87")
            .ongpu("setup", "tensorflow==2.0.0", "x; os_name != '$(touch a)'", "--emit", form, "--env", "my env")
            .stdout
        )

    assert "tensorflow-gpu==2.0.0" in emitted("requirements").splitlines()
    for line in emitted("dockerfile").splitlines():
        assert not line.startswith("RUN") or json.loads(line[4:])
    conda = machine.home / "conda"
    conda.write_text('#!/bin/sh\nmkdir -p "$4/bin"; echo "$@" > "$4/conda"; ln -s /bin/true "$4/bin/python"\n')
    conda.chmod(0o755)
    subprocess.run(
        ["sh"],
        input=emitted("script"),
        text=True,
        check=True,
        cwd=machine.home,
        env={"PATH": f"{machine.home}:/usr/bin:/bin"},
    )
    assert (machine.home / "my env/requirements.txt").read_text() == emitted("requirements")
    assert "cudatoolkit=10.0" in (machine.home / "my env/conda").read_text() and not (machine.home / "a").exists()


@pytest.fixture
def wheels(machine, tmp_path):
    wheel(tmp_path / "wheels", "pip", "99")
    machine.offline(tmp_path / "wheels")
    return tmp_path / "wheels"


def test_without_pytorchs_index_it_takes_the_newest_default_wheel_and_says_so(machine, wheels):
    torch_wheel(wheels, "2.7.1", "12.6", CU124)
    for _ in range(2):
        report = machine.gpu("1080 Ti").report("setup", "torch", "--yes", "--no-verify")
        assert (report["verdict"], report["builds"][0]["version"]) == ("ready", "2.7.1")
    assert any("cannot be reached" in line for line in report["plan"]["passed_over"])


def test_pytorchs_index_is_used_when_it_answers(machine, wheels, tmp_path):
    (tmp_path / "index/cu126").mkdir(parents=True)
    torch_wheel(tmp_path / "index/cu126/torch", "2.14.1+cu126", "12.6", CU124)
    wheel(tmp_path / "index/cu126/pip", "pip", "99")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "index")
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        address = f"http://127.0.0.1:{server.server_port}"
        machine.set(ONGPU_TORCH_INDEX=address, PIP_NO_INDEX=0, UV_OFFLINE=0, PIP_INDEX_URL=f"{address}/none")
        try:
            report = machine.gpu("1080 Ti").report("setup", "torch", "--yes", "--no-verify")
        finally:
            server.shutdown()
    assert (report["verdict"], report["builds"][0]["version"]) == ("ready", "2.14.1+cu126")


def test_a_release_newer_than_the_catalogue_is_judged_by_metadata_then_binaries(machine, wheels):
    wheel(wheels, "nvidia-cuda-runtime", "13.4.1")
    files = {
        "torch/__init__.py": "",
        "torch/version.py": "cuda = '13.4'",
        "torch/lib/libtorch_cuda.so": {"kernels": "sm_90"},
    }
    wheel(wheels, "torch", "9.0.0", files, ["nvidia-cuda-runtime==13.4.1"])
    assert machine.gpu("T4", driver="535.1").report("setup", "torch==9.0.0", "--dry-run").codes == ["driver-too-old"]
    report = machine.gpu("T4").report("setup", "torch", "--yes", "--no-verify")
    assert (report["plan"]["packages"], report.codes) == (["torch==9.0.0"], ["gpu-too-old"])


def test_a_package_that_brings_a_framework(machine, wheels):
    torch_wheel(wheels, "2.9.1", "12.8", MODERN)
    wheel(wheels, "server", "1", requires=["torch==2.9.1"])
    assert machine.report("setup", "server", "--dry-run")["plan"]["packages"] == ["torch==2.9.1", "server"]


def test_a_framework_is_held_back_by_what_pins_it(machine, wheels):
    for version in ("2.9.1", "2.10.0"):
        torch_wheel(wheels, version, "12.8", MODERN)
    wheel(wheels, "kernels", "1", requires=["torch==2.9.1"])
    report = machine.report("setup", "torch", "kernels", "--yes", "--no-verify")
    assert (report["verdict"], report["builds"][0]["version"]) == ("ready", "2.9.1")


def test_markers_are_judged_for_the_python_asked_for(machine):
    report = plan(machine, "torch==2.5.1", "jax==0.10.2; python_version == '3.12'", "--python-version", "3.12.4")
    assert report["plan"]["packages"] == ["torch==2.5.1", "jax[cuda12]==0.10.2"]


def test_it_succeeds_only_if_verify_passes(machine, wheels):
    torch_wheel(wheels, "2.9.1", "12.8", MODERN)
    assert machine.report("setup", "torch==2.9.1", "--yes").codes == ["verify-failed"]


def test_the_driver_is_installed_only_with_system_and_after_asking(bare, tmp_path):
    for name in ("apt-get", "sudo"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/ran\n')
        (tmp_path / name).chmod(0o755)
    bare.pci("1b06").offline("/nonexistent").set(PATH=tmp_path)  # only the stand-ins can be found
    assert bare.report("setup", "torch", "--yes").codes == ["driver-missing"]
    assert bare.ongpu("setup", "torch", "--system", input="n\n").returncode == 1
    assert not (tmp_path / "ran").exists()
    assert "Reboot" in bare.report("setup", "torch", "--system", "--yes").text
    ran = (tmp_path / "ran").read_text()
    assert ran.endswith("nvidia-driver-580\n") and "reboot" not in ran


@pytest.mark.parametrize("form", list(FORMATS))
def test_a_plan_without_a_framework_has_every_form(form):
    assert "xgboost" in FORMATS[form](SetupPlan("3.12", [], Parts(["xgboost"]), []), "env")


def test_the_option_offers_every_form():
    (option,) = (one for one in setup_command.params if one.name == "form")
    assert list(option.type.choices) == list(FORMATS)


@pytest.mark.parametrize(("value", "is_off"), [("True", True), ("on", True), ("1", True), ("off", False)])
def test_no_index_is_read_as_pip_reads_it(monkeypatch, value, is_off):
    monkeypatch.setattr(pip_settings, "_uv_has_settings", lambda: False)
    monkeypatch.setenv("PIP_NO_INDEX", value)
    assert ("--no-index" in pip_settings.pip_options()) == is_off


def test_a_pin_that_is_no_version_gets_no_traceback(machine, wheels):
    done = machine.ongpu("setup", "torch===abc", "--dry-run")
    assert done.returncode in (1, 2) and "abc" in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert "InvalidVersion" not in done.stderr and "Invalid version" not in done.stderr
