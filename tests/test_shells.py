"""A remedy's commands for a terminal and for a Dockerfile."""

import pytest
from msgspec.structs import replace

from ongpu.checks.absent import nothing_installed
from ongpu.install.by_hand import spell
from ongpu.install.parts import Parts
from ongpu.install.planner import Change, Step
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Driver, Environment, Host, Image, Snapshot

SYSTEMS = Environment("/usr/bin/python3", "3.12", "/usr", managed=True)


@pytest.mark.parametrize(
    ("method", "arguments", "typed", "in_dockerfile"),
    [
        ("run_as_root", ["ln", "a"], "sudo ln a", "RUN ln a"),
        ("set_variable", ["A", "b"], "export A=b", "ENV A=b"),
        ("unset_variable", ["A"], "unset A", "ENV A="),
        ("pip", ["install", "a"], "/usr/bin/python3 -m pip install a", "RUN /usr/bin/python3 -m pip install a --break-system-packages --no-cache-dir"),
        ("conda_install", ["a"], "conda install -p /usr -c conda-forge a", "RUN conda install -y -p /usr -c conda-forge a"),
        ("system_install", ["apt-get", ["a"]], "sudo apt-get install a", "RUN sh -c apt-get update && apt-get install -y a"),
        ("system_install", ["pacman", ["a"]], "sudo pacman -S a", "RUN pacman -S --noconfirm a"),
        ("setup", ["jax"], "ongpu setup jax", "ongpu setup jax --emit dockerfile"),
    ],
)  # fmt: skip
def test_each_kind_of_command(method, arguments, typed, in_dockerfile):
    for environment, line in ((SYSTEMS, typed), (replace(SYSTEMS, image=Image("a")), in_dockerfile)):
        assert list(map(" ".join, getattr(shell_of(environment), method)(*arguments))) == [line]


def test_a_new_dockerfile_has_the_framework_that_was_asked_for():
    remedy = nothing_installed(replace(SYSTEMS, image=Image("a")), "jax").remedy
    assert remedy.commands == [["ongpu", "setup", "jax", "--emit", "dockerfile"]]


def test_a_later_library_path_keeps_the_folders_of_an_earlier_one():
    def step(name, folder):
        return Step("add", folder, Change(Parts(library_folders=[folder]), make_findable=[name]))

    host = Host(variables={"LD_LIBRARY_PATH": "/site/b:/own"})
    snapshot = Snapshot(1, host, Driver(), Environment("/env/bin/python", "3.11", sites=["/site"]))
    remedy = spell(step("tensorrt", "b"), snapshot, [], [step("ctranslate2", "a")])
    assert remedy.commands == [["export", "LD_LIBRARY_PATH=/site/b:/site/a:/own"]]
