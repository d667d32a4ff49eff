"""The static resolver against a real dlopen."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random
from unittest import mock

import pytest

from ongpu.formats.ld_cache import read_cache
from ongpu.targets import this_machine
from ongpu.targets.folder import RootFolder
from ongpu.targets.system import PreloadFolders
from tests.support import judges
from tests.support.binaries import library
from tests.support.linker import NODEFLIB, empty_library, host
from tests.support.roots import copy_into, libraries_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's loader")

LDCONFIG = "/sbin/ldconfig"
NAMES = ["liba.so", "libb.so", "libc0.so", "libd.so"]
SYSTEM_NAMES = ["libm.so.6", "libc.so.6"]
FOLDERS = ["one", "two", "three"]
SUBFOLDERS = ["glibc-hwcaps/x86-64-v2", "glibc-hwcaps/x86-64-v4", "tls", "x86_64", "tls/x86_64", "haswell", "avx512_1"]
ENTRIES = [
    *(f"{start}/{folder}" for folder in FOLDERS for start in ("@", "$ORIGIN/..")),
    *("$ORIGIN", "${ORIGIN}/", "$ORIGINAL", "@/absent", "", "two", "@/one/$PLATFORM", "@/deep/../two"),
]
VERSIONS = ["V_1", "V_2"]
SPOILED = {"class": (4, b"\1"), "machine": (18, b"\x2b"), "magic": (0, b"text"), "object": (16, b"\1")}


def search_path(random, top):
    return ":".join(random.choices(ENTRIES, k=random.randint(1, 4))).replace("@", str(top))


def headers(random, top):
    """The arguments of one `empty_library`."""
    needs = random.sample([*NAMES, *SYSTEM_NAMES], random.randint(0, 3))
    versioned = [name for name in needs if name in NAMES and random.random() < 0.15]
    return {
        "needs": needs,
        "rpath": search_path(random, top) if random.random() < 0.6 else None,
        "runpath": search_path(random, top) if random.random() < 0.3 else None,
        "soname": random.choice(NAMES) if random.random() < 0.15 else None,
        "flags": NODEFLIB if random.random() < 0.1 else 0,
        "defines": random.sample(VERSIONS, random.randint(0, 2)),
        "wants": [(name, random.choice(VERSIONS), random.random() < 0.3) for name in versioned],
    }


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    path = "-Wl,-rpath,$ORIGIN/../three"
    return [
        host(folder / "plain"),
        host(folder / "rpath", path, "-Wl,--disable-new-dtags"),
        host(folder / "runpath", path, "-Wl,--enable-new-dtags"),
    ]


def resolve(target, program, path):
    return target.system.resolver(Path(program)).trace(str(path), (), PreloadFolders())


def assert_agrees(program, path, variables, folder):
    """Returns the trace. The real loader stops at the first library that it misses, and the resolver goes on."""
    debug = {"LD_DEBUG": "libs,files"}
    done = subprocess.run([program, path], env=variables | debug, cwd=folder, capture_output=True, text=True)
    here = os.getcwd()
    os.chdir(folder)
    try:
        with mock.patch.dict(os.environ, variables, clear=True):
            trace = resolve(this_machine(), program, path)
        real, ours = judges.files_by_the_loader(done.stderr), judges.files_by_the_resolver(trace)
    finally:
        os.chdir(here)
    assert (done.returncode == 0) == (not trace.missing and not trace.lacking), (folder, done.stdout)
    real.pop(str(path), None)
    for name in variables.get("LD_PRELOAD", "").split():
        if name not in ours:
            assert real.pop(name) is None
    assert real == (ours if not trace.missing else {name: ours.get(name) for name in real}), folder
    if not trace.missing:
        assert judges.lacking_by_the_loader(f": {done.stdout}") <= judges.lacking_by_the_resolver(trace)
    return trace


def populate(random, top, like):
    """Fills the folders with libraries, and with things in their place."""
    kinds = {"file": 24, "absent": 8, "special": 4, "link": 2, "loop": 2, **dict.fromkeys(SPOILED, 1)}
    for folder in FOLDERS:
        (top / folder).mkdir()
    (top / "deep").symlink_to("one/.")
    for path in (top / folder / name for folder in FOLDERS for name in NAMES):
        (kind,) = random.choices(list(kinds), kinds.values())
        if kind == "link":
            path.symlink_to(f"../one/{NAMES[0]}")
        elif kind == "loop":
            path.symlink_to(path.name)
        elif kind != "absent":
            empty_library(path, like, **headers(random, top))
        if kind == "special":
            for subfolder in random.sample(SUBFOLDERS, 3):
                empty_library(path.parent / subfolder / path.name, like, **headers(random, top))
        if kind in SPOILED:
            offset, data = SPOILED[kind]
            with path.open("r+b") as file:
                file.seek(offset)
                file.write(data)


def test_generated_libraries(hosts, tmp_path):
    routes, outcomes = set(), set()
    for seed in range(400):
        random, top = Random(seed), tmp_path / f"seed-{seed}"
        top.mkdir()
        populate(random, top, hosts[0])
        own = headers(random, top) | {"needs": random.sample(NAMES, 2), "wants": []}
        module = empty_library(top / "one/module.so", hosts[0], **own)
        preload = empty_library(top / "bin/libpre.so", hosts[0], soname=random.choice(NAMES))
        variables = {}
        if random.random() < 0.6:
            variables["LD_LIBRARY_PATH"] = search_path(random, top).replace(":", random.choice(":;"))
        if random.random() < 0.15:
            variables["LD_PRELOAD"] = random.choice([str(preload), "libnowhere.so"])
        trace = assert_agrees(shutil.copy(random.choice(hosts), top / "bin"), module, variables, top)
        routes.update(search.route for search in trace.searches.values())
        outcomes.add((bool(trace.missing), bool(trace.lacking)))
        shutil.rmtree(top)
    assert routes >= {"RPATH", "Python's RPATH", "LD_LIBRARY_PATH", "RUNPATH", "LD_PRELOAD", "the system's libraries"}
    assert outcomes >= {(False, False), (True, False), (False, True)}


@pytest.mark.parametrize(
    ("module", "middle", "program", "on_path", "winner", "route"),
    [
        ({"rpath": "$ORIGIN:$ORIGIN/../one"}, {}, 1, True, "one", "RPATH"),
        ({"runpath": "$ORIGIN:$ORIGIN/../one"}, {}, 1, True, "three", "Python's RPATH"),
        ({"runpath": "$ORIGIN:$ORIGIN/../one"}, {}, 2, False, None, None),
        ({"rpath": "$ORIGIN:$ORIGIN/../one"}, {"runpath": "$ORIGIN/../one"}, 1, True, "two", "LD_LIBRARY_PATH"),
        ({"rpath": "$ORIGIN"}, {"runpath": "$ORIGIN/../one"}, 1, False, "one", "RUNPATH"),
    ],
)
def test_routes(hosts, tmp_path, module, middle, program, on_path, winner, route):
    for folder in FOLDERS:
        empty_library(tmp_path / folder / "libend.so", hosts[0])
    empty_library(tmp_path / "bin/libmiddle.so", hosts[0], ["libend.so"], **middle)
    path = empty_library(tmp_path / "bin/module.so", hosts[0], ["libmiddle.so"], **module)
    variables = {"LD_LIBRARY_PATH": f"{tmp_path}/two"} if on_path else {}
    trace = assert_agrees(shutil.copy(hosts[program], tmp_path / "bin"), path, variables, tmp_path)
    found = trace.searches["libend.so"]
    assert (found.path, found.route) == (winner and f"{tmp_path}/{winner}/libend.so", route)


def test_lib_and_platform_are_the_loaders(hosts, tmp_path):
    module = empty_library(tmp_path / "module.so", hosts[0], ["libend.so"], runpath="$ORIGIN/$LIB/${PLATFORM}")
    log = subprocess.run([hosts[0], module], env={"LD_DEBUG": "libs"}, capture_output=True, text=True).stderr
    tried = [line.partition("file=")[2] for line in log.splitlines() if f"trying file={tmp_path}/" in line]
    empty_library(Path(tried[-1]), hosts[0])
    assert assert_agrees(hosts[0], module, {}, tmp_path).searches["libend.so"].path == tried[-1]


def test_the_default_folders_are_the_loaders(hosts, tmp_path):
    module = empty_library(tmp_path / "module.so", hosts[0], ["libnowhere.so"])
    log = subprocess.run([hosts[0], module], env={"LD_DEBUG": "libs"}, capture_output=True, text=True).stderr
    tried = [line.partition("file=")[2] for line in log.splitlines() if line.endswith("/libnowhere.so")]
    ours = assert_agrees(hosts[0], module, {}, tmp_path).searches["libnowhere.so"].tried
    assert [path for path in tried if os.path.isdir(os.path.dirname(path))] == [
        path for path in ours if os.path.isdir(os.path.dirname(path))
    ]


def test_a_library_that_one_file_misses_stays_missing_though_the_next_finds_it(hosts, tmp_path):
    empty_library(tmp_path / "private/libend.so", hosts[0])
    empty_library(tmp_path / "liba.so", hosts[0], ["libend.so"])
    empty_library(tmp_path / "libb.so", hosts[0], ["libend.so"], runpath="$ORIGIN/private")
    for order, missing in ((["liba.so", "libb.so"], ["libend.so"]), (["libb.so", "liba.so"], [])):
        module = empty_library(tmp_path / "module.so", hosts[0], order, runpath="$ORIGIN")
        assert assert_agrees(hosts[0], module, {}, tmp_path).missing == missing


@pytest.mark.parametrize(("flag", "missing"), [("--auxiliary", []), ("--filter", ["libend.so"])])
def test_filters(hosts, tmp_path, flag, missing):
    module = library(tmp_path / "module.so", runpath="$ORIGIN", flags=[f"-Wl,{flag}=libend.so"])
    assert assert_agrees(hosts[0], module, {}, tmp_path).missing == missing
    empty_library(tmp_path / "libend.so", hosts[0])
    assert f"{tmp_path}/libend.so" in assert_agrees(hosts[0], module, {}, tmp_path).loaded


@pytest.fixture
def root(hosts, tmp_path):
    """A system with two copies of a library, which only ld.so.conf names."""
    root = tmp_path / "root"
    copy_into(root, *libraries_of(hosts[0]))
    shutil.copy(hosts[0], root / "host")
    for folder in ("opt/first", "opt/second", "opt/unlisted"):
        empty_library(root / folder / "libend.so.1", hosts[0], soname="libend.so.1")
    empty_library(root / "module.so", hosts[0], ["libend.so.1"])
    (root / "etc/ld.so.conf.d").mkdir(parents=True)
    (root / "etc/ld.so.conf").write_text("# /opt/unlisted\ninclude ld.so.conf.d/*.conf\n/opt/second\n")
    (root / "etc/ld.so.conf.d/a.conf").write_text("  /opt/first/ # the newest\n")
    (root / "etc/ld.so.conf.d/0.disabled").write_text("/opt/unlisted\n")
    return root


needs_chroot = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0 or not os.path.exists(LDCONFIG), reason="needs root and ldconfig"
)


def chrooted(root):
    """The file that the real loader takes for libend inside `root`."""
    options = {"env": {"LD_DEBUG": "libs"}, "capture_output": True, "text": True}
    done = subprocess.run(
        [shutil.which("chroot", path="/usr/sbin:/usr/bin:/sbin:/bin"), root, "/host", "/module.so"], **options
    )
    tried = [line.partition("file=")[2] for line in done.stderr.splitlines() if "trying" in line and "libend" in line]
    return tried[-1] if done.returncode == 0 else None


@needs_chroot
@pytest.mark.parametrize("layout", ["new", "compat", "old"])
def test_the_cache_and_what_stands_in_for_it(root, layout):
    (root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n/opt/second\n")
    before = resolve(RootFolder(root), "/host", "/module.so").searches["libend.so.1"].path
    assert chrooted(root) is None, "the loader itself does not read ld.so.conf"
    subprocess.run([LDCONFIG, "-r", root, "-c", layout], check=True)
    (root / "etc/ld.so.conf").unlink()
    after = resolve(RootFolder(root), "/host", "/module.so").searches["libend.so.1"].path
    assert before == after == chrooted(root) == "/opt/first/libend.so.1"


@needs_chroot
@pytest.mark.parametrize("subfolder", SUBFOLDERS)
def test_the_cache_with_a_library_for_this_processor(root, hosts, subfolder):
    (root / "etc/ld.so.conf").write_text("/opt/first\n/opt/second\n")
    empty_library(root / "opt/second" / subfolder / "libend.so.1", hosts[0], soname="libend.so.1")
    (root / "proc").mkdir()
    (root / "proc/cpuinfo").write_text(Path("/proc/cpuinfo").read_text())
    subprocess.run([LDCONFIG, "-r", root], check=True)
    assert resolve(RootFolder(root), "/host", "/module.so").searches["libend.so.1"].path == chrooted(root)


def test_includes_that_are_relative_or_circular(root):
    (root / "etc/ld.so.conf.d/b.conf").write_text("include ../ld.so.conf b.conf\n")
    assert resolve(RootFolder(root), "/host", "/module.so").searches["libend.so.1"].path == "/opt/first/libend.so.1"


@pytest.mark.skipif(not os.path.exists(LDCONFIG), reason="needs ldconfig")
def test_this_machines_cache_against_ldconfig():
    listing = subprocess.run([LDCONFIG, "-p"], capture_output=True, text=True, check=True).stdout
    rows = [(line.split()[0], line.partition(" => ")[2]) for line in listing.splitlines() if " => " in line]
    data = Path("/etc/ld.so.cache").read_bytes()
    assert [(entry.name, entry.path) for entry in read_cache(data)] == rows
    for length in (0, 15, 47, 100, len(data) // 2):
        assert {(entry.name, entry.path) for entry in read_cache(data[:length])} <= set(rows)
