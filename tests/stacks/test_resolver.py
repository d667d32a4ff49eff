"""On real environments, the resolver agrees with the real loader, and a folder target with the live machine."""

import os
from unittest import mock

import pytest
from msgspec.structs import replace

from ongpu.catalog.libraries import family
from ongpu.diagnosis import diagnose
from ongpu.formats.errors import DamagedError
from ongpu.frameworks import FRAMEWORKS
from ongpu.probe.interpreter import probe_interpreter
from ongpu.probe.packages import probe_site
from ongpu.targets.system import PreloadFolders
from tests.support import judges
from tests.support.roots import live_and_stored
from tests.support.stacks import RECIPES, stack

pytestmark = pytest.mark.stacks

IN_CI = ("tf-2.0", "tf-2.21", "torch-cpu", "jax-cpu")
TOOLKITS = {"tf-2.0": "cuda-10.0", "chainer": "cuda-10.1"}
ENVIRONMENTS = [
    pytest.param(name, marks=[pytest.mark.ci] if name in IN_CI else [])
    for name, recipe in RECIPES.items()
    if recipe.wheels or recipe.pip
]


def python_of(machine, name):
    if name in TOOLKITS:
        machine.path.append(stack(TOOLKITS[name]) / "lib")
    return stack(name) / "bin/python"


def libraries_in(site):
    paths = (found.location / file for found in site.distributions for file in found.files)
    return [str(path) for path in paths if site.target.system.is_library(path.name)]


def openers_in(site):
    """The parts of each framework that open libraries by name."""
    for framework in FRAMEWORKS.values():
        for found in site.distributions:
            if framework.publishes(found.name):
                parts = framework.describe(found.location / framework.folders[0], found, site).parts
                yield from ((str(part.path), part.opens) for part in parts if part.opens)


def of_interest(files, opens):
    return {name: path for name, path in files.items() if name in opens or family(name)}


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_every_library_resolves_as_in_the_real_loader(machine, name):
    python = python_of(machine, name)
    with mock.patch.dict(os.environ, machine.env, clear=True):
        site = probe_site(probe_interpreter(python))
        resolver = site.target.system.resolver(python)
    cases = [*((path, ()) for path in libraries_in(site)), *openers_in(site)]
    assert cases
    for path, opens in cases:
        log = judges.trace_by_the_loader(python, path, opens, machine.env)
        real = judges.files_by_the_loader(log)
        try:
            trace = resolver.trace(path, opens, PreloadFolders())
        except (OSError, DamagedError):
            assert "cannot be preloaded" in log, path
            continue
        ours = judges.files_by_the_resolver(trace)
        real.pop(path, None)
        if opens:  # the judge's process is then not Python, and lacks what that starts with
            ours, real = (of_interest(files, opens) for files in (ours, real))
        assert ours == real, path
        assert opens or judges.lacking_by_the_resolver(trace) == judges.lacking_by_the_loader(log), path


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_a_folder_gives_what_the_live_machine_gives(machine, name):
    live, stored = live_and_stored(machine, python_of(machine, name), "/")
    environment = live.environment
    if compiler := environment.host_compiler:  # only a running machine can ask nvcc and g++ for their versions
        tools = [replace(tool, version=None) if tool.name == "nvcc" else tool for tool in environment.tools]
        environment = replace(environment, tools=tools, host_compiler=replace(compiler, gcc=None))
    assert stored.environment == environment
    assert diagnose(stored, None).findings == diagnose(live, None).findings
