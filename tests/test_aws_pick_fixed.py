"""`aws pick --lock` and `--image`, against `doctor --gpu TYPE`."""

import pytest

import ongpu
from ongpu.workflows import doctor_image
from tests.support.images import environment_in, save, system_layer

TYPES = ("g4dn.xlarge", "g5.12xlarge", "g5g.xlarge", "g7e.2xlarge", "p7-rubin.48xlarge")


def verdicts(report):
    found = {row["type"]: "unknown" if row["unknown"] else "problem" for row in report["others"]}
    return found | {row["type"]: "ready" for row in report["instances"]}


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    environment, its_layer = environment_in(tmp_path_factory.mktemp("torch") / "env")
    environment.torch()
    return [system_layer(tmp_path_factory.mktemp("system")), its_layer()]


@pytest.mark.parametrize(
    ("pin", "verdict", "cheapest"),
    [
        ("torch==2.5.1", "ready", ["g4dn.xlarge"]),
        ("torch==2.5.1+cpu", "problem", []),
        ("torch==2.99.0", "unknown", []),
    ],
)
def test_a_lock_fits_where_doctor_calls_it_ready(laptop, pin, verdict, cheapest):
    (laptop.project / "requirements.txt").write_text(f"{pin}\n")
    report = laptop.report("pick", "--lock", "requirements.txt")
    assert (report["verdict"], [row["type"] for row in report["instances"][:1]]) == (verdict, cheapest)
    for name in TYPES:
        assert verdicts(report)[name] == ongpu.diagnose(lock="requirements.txt", gpus=[name], driver="595").verdict


def test_a_lock_is_judged_for_the_types_own_processor(laptop):
    (laptop.project / "requirements.txt").write_text("torch==2.14.1\n")
    for name, processor in (("g5g.xlarge", "aarch64"), ("g5.xlarge", "x86_64")):
        report = ongpu.diagnose(lock="requirements.txt", gpus=[name], driver="595")
        assert f"Linux {processor}" in report.context[0]
        assert laptop.report("pick", "--lock", "requirements.txt", "--instance", name)["verdict"] == report.verdict


def test_an_image_is_read_once_and_agrees_with_doctor(laptop, layers, monkeypatch):
    image, opened, open_image = save(laptop.home / "image.tar", layers), [], doctor_image.open_image
    monkeypatch.setattr(doctor_image, "open_image", lambda *given: opened.append(given) or open_image(*given))
    report = laptop.report("pick", "--image", image)
    assert len(opened) == 1 and report["instances"][0]["type"] == "g4dn.xlarge"
    assert report["instances"][0]["packages"][0].startswith("torch==")
    doctors = ongpu.diagnose(image=str(image), gpus=TYPES, driver="595").gpus
    assert [verdicts(report)[name] for name in TYPES] == [gpu.verdict for gpu in doctors]
    assert verdicts(report)["g6f.large"] == "unknown"  # the Base AMI has no driver for it


def test_an_arm_image_fits_no_x86_type(laptop, layers):
    report = laptop.report("pick", "--image", save(laptop.home / "image.tar", layers, architecture="arm64"))
    assert {row["machine"] for row in report["instances"]} == {"aarch64"}
    assert {row["why"] for row in report["others"]} == {"It has an x86_64 processor, and this is built for aarch64"}
