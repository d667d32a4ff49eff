"""`doctor --image` on small images. stacks/test_images.py has real ones."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import ongpu
from ongpu.catalog.container_runtime import Machine, is_met
from tests.support.binaries import library
from tests.support.environments import MODERN
from tests.support.images import FORMS, Link, environment_in, layer, save, system_layer

STUBS, COMPAT = "usr/local/cuda/lib64/stubs", "usr/local/cuda/compat"
DRIVERS_FOLDER = f"usr/lib/{os.uname().machine}-linux-gnu"
REQUIRE = "cuda>=12.4 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=535,driver<536"


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    return system_layer(tmp_path_factory.mktemp("system"))


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    environment, its_layer = environment_in(tmp_path_factory.mktemp("torch") / "env")
    environment.torch()
    return its_layer()


@pytest.fixture
def judge(machine, tmp_path, system, torch):
    """Judge an image with PyTorch for CUDA 12.4, and these files in a last layer."""

    def report(*arguments, files=None, variables=None, **options):
        image = save(tmp_path / "image", [system, torch, layer(files or {})], variables, **options)
        return machine.report("doctor", "--image", image, *arguments)

    return report


def lines(report):
    return [" ".join(command) for command in report["findings"][0]["remedy"]["commands"]]


def site(name):
    return f"opt/env/lib/python3.{sys.version_info.minor}/site-packages/{name}"


def test_a_healthy_image_for_this_machine(judge):
    report = judge()
    assert (report["verdict"], report.codes, report["python"]["path"]) == ("ready", [], "/opt/env/bin/python")
    assert report["gpus"][0]["name"].startswith("NVIDIA H100")
    assert (report["image"]["capabilities"][0], report["image"]["capabilities"][-1]) == ("5.0", "9.0")
    assert "Range: compute capability 5.0 to 9.0 (Maxwell to Hopper); driver 525 or newer" in report["context"]


@pytest.mark.parametrize("form", FORMS)
def test_cudnn_that_a_later_layer_removes(judge, form):
    report = judge(files={site("nvidia/.wh.cudnn"): ""}, form=form)
    assert report.codes == ["cudnn-missing"] and not report["findings"][0]["remedy"]["by_hand"]
    assert lines(report)[0].startswith("RUN ") and "nvidia-cudnn-cu12" in lines(report)[0]


def test_a_wheel_that_has_lost_files_is_installed_again_by_a_line_of_the_dockerfile(judge):
    metadata = site("nvidia_nccl_cu12-2.21.5.dist-info")
    files = {
        f"{metadata}/METADATA": "Name: nvidia-nccl-cu12\nVersion: 2.21.5\n",
        f"{metadata}/RECORD": "nvidia/nccl/lib/libnccl.so.2,,9\n",
    }
    report = judge(files=files)
    assert report.codes == ["cuda-library-missing?"] and lines(report)[0].startswith("RUN ")


def test_the_images_variables_count_and_not_this_machines(judge, machine, tmp_path):
    files = {site("nvidia/.wh.cudnn"): "", "cuda/libcudnn.so.9": library(tmp_path / "cuda/libcudnn.so.9")}
    machine.path.append(tmp_path / "cuda")
    assert judge(files=files).errors == ["cudnn-missing"]
    assert judge(files=files, variables={"LD_LIBRARY_PATH": "/cuda"}).errors == []


def test_a_verdict_for_each_card_and_instance_type(judge):
    report = judge("--gpu", "t4", "--gpu", "5090", "--gpu", "g6.xlarge", "--gpu", "g5g.xlarge", "--driver", "580")
    assert [gpu["verdict"] for gpu in report["gpus"]] == ["ready", "problem", "ready", "problem"]
    assert report.codes == ["gpu-too-new", "unsupported-platform"] and "CUDA_VISIBLE" not in report.text
    assert report["builds"][0]["verdict"] == "problem"


def test_an_instance_type_has_the_driver_of_awss_image(judge, machine):
    machine.driver = None
    report = judge("--gpu", "p5.48xlarge")
    assert (report["verdict"], report["driver"]["version"]) == ("ready", "595")
    assert "no EC2 type" in machine.ongpu("doctor", "--image", "x.tar", "--gpu", "m5.large").stderr


def test_a_machine_without_a_gpu_still_gets_the_range(judge, machine):
    machine.driver = None
    report = judge()
    assert (report.errors, report["image"]["min_driver"]) == (["no-gpu"], "525")
    assert judge("--gpu", "t4")["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("variables", "codes"),
    [
        ({"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}, []),
        ({"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}, []),
        ({"NVIDIA_VISIBLE_DEVICES": "void"}, ["container-no-gpu"]),
        ({"NVIDIA_DRIVER_CAPABILITIES": "utility,video"}, ["container-no-gpu"]),
        ({"CUDA_VISIBLE_DEVICES": ""}, ["gpu-hidden"]),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.4"}, ["driver-too-old"]),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.4", "NVIDIA_DISABLE_REQUIRE": "1"}, []),
        ({"NVIDIA_REQUIRE_CUDA": REQUIRE}, []),
        ({"NVIDIA_REQUIRE_ARCH": "arch>=8.0"}, ["arch-mismatch"]),
    ],
)
def test_the_runtimes_variables(judge, variables, codes):
    report = judge("--gpu", "t4", "--driver", "535.104.05", variables=variables)
    assert report.codes == codes and (not codes or lines(report)[0].startswith("ENV "))


def test_a_requirement_raises_the_oldest_driver(judge):
    assert judge(variables={"NVIDIA_REQUIRE_CUDA": "cuda>=12.4"})["image"]["min_driver"] == "550"
    assert judge(variables={"NVIDIA_REQUIRE_CUDA": REQUIRE})["image"]["min_driver"] == "535"


@pytest.mark.parametrize(
    ("machine_facts", "met"),
    [
        (("550.54", "12.4", "8.9", "GeForce RTX 4090"), True),
        (("535.104.05", "12.2", "8.9", "GeForce RTX 4090"), False),
        (("535", "12.2", "7.5", "Tesla T4"), True),
        (("545.23", "12.3", "7.5", "Tesla T4"), False),
        (("535", "12.2", "7.5", "a card of capability 7.5"), True),
        ((None, None, None, None), True),
    ],
)
def test_the_language_of_requirements(machine_facts, met):
    assert is_met(REQUIRE, Machine(*machine_facts)) == met


@pytest.mark.parametrize(
    ("files", "path", "codes", "line"),
    [
        ({f"{STUBS}/libcuda.so": "stub"}, STUBS, [], None),
        ({f"{STUBS}/libcuda.so.1": "stub"}, "", [], None),
        ({f"{STUBS}/libcuda.so.1": "stub"}, f"lib:/{STUBS}", ["driver-stub"], "ENV LD_LIBRARY_PATH=/lib"),
        ({f"{STUBS}/libcuda.so.1": "stub"}, f"{DRIVERS_FOLDER}:/{STUBS}", [], None),
        ({f"{STUBS}/libnvidia-ml.so.1": "stub"}, STUBS, ["driver-stub?"], "ENV LD_LIBRARY_PATH="),
        ({f"{DRIVERS_FOLDER}/libcuda.so.1": "stub"}, "", ["driver-stub"], f"RUN rm -f /{DRIVERS_FOLDER}/libcuda.so.1"),
        ({"d/libcuda.so.535.54.03": "x", "d/libcuda.so.1": Link("libcuda.so.535.54.03")}, "d", ["driver-library-mismatch"], None),
        ({"d/libcuda.so.580.65.06": "x", "d/libcuda.so.1": Link("libcuda.so.580.65.06")}, "d", ["driver-library-mismatch?"], None),
        ({f"{DRIVERS_FOLDER}/libcuda.so.535.54": "x", f"{DRIVERS_FOLDER}/libcuda.so.1": Link("libcuda.so.535.54")}, "", ["driver-library-mismatch?"], None),
        ({f"{DRIVERS_FOLDER}/libcuda.so.595.10": "x", f"{DRIVERS_FOLDER}/libcuda.so.1": Link("libcuda.so.595.10")}, "", ["driver-library-mismatch"], None),
    ],
)  # fmt: skip
def test_a_driver_inside_the_image(judge, files, path, codes, line):
    report = judge(files=files, variables={"LD_LIBRARY_PATH": f"/{path}" if path else ""})
    assert report.codes == codes and (not line or lines(report) == [line])


@pytest.mark.parametrize(
    ("card", "driver", "path", "codes"),
    [
        ("a100", "470", "", []),
        ("3090", "535", "", ["driver-library-mismatch"]),
        ("3090", "550", "", []),
        ("a100", "580", "", []),
        ("a100", "580", f"/{COMPAT}", ["driver-library-mismatch"]),
    ],
)
def test_the_forward_compatibility_package(judge, card, driver, path, codes):
    files = {f"{COMPAT}/libcuda.so.550.54.15": "x", f"{COMPAT}/libcuda.so.1": Link("libcuda.so.550.54.15")}
    assert judge("--gpu", card, "--driver", driver, files=files, variables={"LD_LIBRARY_PATH": path}).codes == codes


def test_musl_and_no_python(machine, tmp_path):
    image = save(tmp_path / "image", [layer({"lib/ld-musl-x86_64.so.1": "", "bin/sh": ""})])
    report = machine.report("doctor", "--image", image)
    assert report.codes == ["unsupported-platform", "framework-missing"] and lines(report)[0].startswith("FROM ")


def test_triton_without_a_compiler(judge):
    metadata = "Name: triton\nVersion: 3.4.0\n"
    files = {site("triton/__init__.py"): "", site("triton/_C/libtriton.so"): Link("../../torch/lib/libtorch_python.so")}
    report = judge(files=files | {site("triton-3.4.0.dist-info/METADATA"): metadata})
    assert report.codes == ["build-tools-missing?"] and "apt-get update && apt-get install -y build-ess" in report.text


@pytest.mark.parametrize(
    ("glibc", "variables", "codes"),
    [("2.39", {}, []), ("2.41", {}, ["compiler-mismatch"]), ("2.41", {"GLIBC_TUNABLES": "glibc.rtld.execstack=2"}, [])],
)
def test_a_glibc_that_refuses_an_executable_stack(judge, tmp_path, glibc, variables, codes):
    old = library(tmp_path / "libtorch_cuda.so", kernels=MODERN, flags=["-Wl,-z,execstack"])
    libc = os.path.realpath(subprocess.run(["cc", "-print-file-name=libc.so.6"], capture_output=True, text=True).stdout.strip())  # fmt: skip
    with open(libc, "rb") as file:
        own = os.confstr("CS_GNU_LIBC_VERSION").split()[1]
        relabelled = file.read().replace(f"release version {own}".encode(), f"release version {glibc}".encode())
    report = judge(files={site("torch/lib/libtorch_cuda.so"): old, libc: relabelled}, variables=variables)
    assert report.codes == codes and (not codes or lines(report) == ["ENV GLIBC_TUNABLES=glibc.rtld.execstack=2"])


def test_which_python_is_judged(judge, machine, tmp_path):
    own = {"PATH": os.path.dirname(sys._base_executable)}
    report = judge(variables=own)
    assert report.codes == ["framework-missing"] and "/opt/env/bin/python" in report.text
    assert judge("--python", "/opt/env", variables=own).codes == []
    assert judge(variables={"PATH": "/nowhere"})["python"]["path"] == "/opt/env/bin/python"
    done = machine.ongpu("doctor", "--image", tmp_path / "image", "--python", sys.executable)
    assert done.returncode == 2 and "inside the image, which has" in done.stderr


def test_a_snapshot_of_an_image_is_judged_elsewhere(judge, machine, tmp_path):
    here = judge("--gpu", "5090", "--gpu", "t4", "--driver", "570", variables={"NVIDIA_VISIBLE_DEVICES": "none"})
    assert machine.ongpu("snapshot", "--image", tmp_path / "image", "-o", "image.json").returncode == 0
    there = machine.report("doctor", "--from", "image.json", "--gpu", "5090", "--gpu", "t4", "--driver", "570")
    assert (there["findings"], there["gpus"], there["context"][-1]) == (
        here["findings"],
        here["gpus"],
        here["context"][-1],
    )


def test_the_api(judge, tmp_path):
    judge()
    assert ongpu.diagnose(image=tmp_path / "image", gpus=["k80"], driver="470").errors[0].code == "gpu-too-old"


def test_strict_and_markdown(judge, machine, tmp_path):
    def code(*arguments):
        return machine.ongpu("doctor", "--image", tmp_path / "image", *arguments).returncode

    judge()
    assert (code(), code("--strict")) == (0, 0)
    judge(files={f"{STUBS}/libnvidia-ml.so.1": "stub"}, variables={"LD_LIBRARY_PATH": f"/{STUBS}"})
    assert (code(), code("--strict"), code("--strict", "--json")) == (0, 1, 1)
    text = machine.ongpu("doctor", "--image", tmp_path / "image", "--markdown").stdout
    assert text.startswith("### ongpu: ready") and "Range" in text and str(tmp_path) not in text
    judge()
    machine.driver = None
    assert (code("--gpu", "t4"), code("--gpu", "t4", "--strict")) == (0, 1)


def stand_in(machine, name, script):
    machine.write(f"tools/{name}", f'#!/bin/sh\necho {name} "$@" >> "$HOME/calls"\n{script}').chmod(0o755)
    (machine.root / "scratch").mkdir(exist_ok=True)
    machine.set(PATH=machine.root / "tools", TMPDIR=machine.root / "scratch")


def test_a_name_comes_from_docker_before_a_registry(judge, machine, tmp_path):
    judge()
    stand_in(machine, "docker", f'[ $1 = save ] && /bin/cp {tmp_path}/image "$3"; echo linux/amd64')
    stand_in(machine, "skopeo", "exit 1")
    assert machine.report("doctor", "--image", "app:1")["verdict"] == "ready"
    assert "skopeo" not in (machine.home / "calls").read_text() and not os.listdir(machine.root / "scratch")


@pytest.mark.parametrize("name", ["image.tar", "./image", "--privileged", "a b", "oci:layout"])
def test_a_mistyped_file_is_not_sought_in_a_registry(machine, name):
    stand_in(machine, "skopeo", "exit 1")
    done = machine.ongpu("doctor", f"--image={name}")
    assert (done.returncode, "there is no file" in done.stderr, (machine.home / "calls").exists()) == (2, True, False)


def test_a_name_that_nothing_supplies(machine):
    assert "no docker, podman or skopeo" in machine.set(PATH="/nowhere").ongpu("doctor", "--image", "app:1").stderr
    stand_in(machine, "skopeo", "echo manifest unknown >&2; exit 1")
    assert "skopeo says: manifest unknown" in machine.ongpu("doctor", "--image", "app:1").stderr


def test_a_download_that_is_ended_leaves_nothing(machine):
    stand_in(machine, "skopeo", 'echo > "$TMPDIR/part"; exec /bin/sleep 60')
    command = [*machine.program, "doctor", "--image", "app:1"]
    with subprocess.Popen(command, env=machine.env, cwd=machine.home, stderr=subprocess.DEVNULL) as process:
        while not list(machine.root.glob("scratch/*/part")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert not os.listdir(machine.root / "scratch")


def test_a_snapshot_without_an_image_has_no_such_key(machine, healthy):
    assert "image" not in machine.doctor(healthy)
    assert "image" not in json.loads(machine.ongpu("snapshot", "--python", healthy).stdout)["snapshot"]["environment"]


def test_a_copied_venv_without_its_python_is_passed_over(judge):
    copied = {
        "app/.venv/pyvenv.cfg": "home = /Users/me/python",
        "app/.venv/bin/python": Link("/Users/me/python/python3"),
    }
    report = judge(files=copied, variables={"PATH": "/nowhere"})
    assert (report["verdict"], report["python"]["path"]) == ("ready", "/opt/env/bin/python")
