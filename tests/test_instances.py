"""The table of EC2 instance types, and doctor on EC2."""

import json

import pytest

from ongpu.catalog import instances


def test_every_row_is_sound():
    rows = instances.table().types
    assert len({row.name for row in rows}) == len(rows) > 70
    for row in rows:
        assert instances.NAME.fullmatch(row.name) and row.name[0] in "gp"
        assert min(row.gpus, row.gpu_mib, row.vcpus, row.memory_mib) > 0
        assert not row.retired or not instances.successor(row).retired
    assert all(usd > 0 for usd in instances.table().usd_per_hour.values())


def test_the_stories_types_have_prices():
    names = ("g2.2xlarge", "g3s.xlarge", "p2.xlarge", "c4.large", "g99.xlarge")
    assert [instances.usd_per_hour(name) for name in names] == [0.65, 0.75, 0.9, 0.1, None]


def test_odd_families():
    assert instances.by_name("g5g.xlarge").machine == "aarch64"
    assert instances.by_name("g6f.large").gpus == 1 and "GRID" in instances.by_name("g6f.large").own_image
    assert instances.by_name("trn3.48xlarge") is None
    assert [instances.lacks_gpu(name) for name in ("g4ad.xlarge", "g5.xlarge", "g99.xlarge")] == [True, False, False]
    assert instances.successor(instances.by_name("p2.16xlarge")).name == "g4dn.metal"


def on_ec2(machine, **dmi):
    for name, value in dmi.items():
        machine.write(f"sys/class/dmi/id/{name}", f"{value}\n")
    return machine


@pytest.mark.parametrize(
    ("dmi", "line", "instance_type"),
    [
        ({"sys_vendor": "Amazon EC2", "product_name": "p5.4xlarge"}, "EC2: p5.4xlarge", "p5.4xlarge"),
        ({"sys_vendor": "Xen", "product_name": "HVM domU", "bios_version": "4.11.amazon"}, "EC2: an instance", None),
        ({"sys_vendor": "Dell Inc.", "product_name": "r7.20"}, "GPU: ", None),
    ],
)
def test_doctor_reads_the_type_from_dmi(machine, healthy, dmi, line, instance_type):
    document = json.loads(on_ec2(machine, **dmi).ongpu("snapshot", "--python", healthy).stdout)
    assert document["context"][1].startswith(line) and document["verdict"] == "ready"
    assert document["snapshot"]["host"].get("instance_type") == document["instance_type"] == instance_type


@pytest.mark.parametrize(
    ("instance_type", "card", "words"),
    [
        ("c5.large", None, "a c5.large, has no NVIDIA GPU"),
        ("g4dn.xlarge", "1eb8", "Or start from the Deep Learning Base AMI"),
        ("g6f.large", "27b8", "Install AWS's GRID driver"),
    ],
)
def test_remedies_on_ec2(bare, healthy, instance_type, card, words):
    on_ec2(bare.pci(card) if card else bare, sys_vendor="Amazon EC2", product_name=instance_type)
    assert words in bare.doctor(healthy).text
