"""Windows environments with real wheels, which uv installs from the Linux side."""

import importlib.metadata
import io
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import tomlkit
import uv

from tests.support.wine import pythons
from tests.support.wine.cache import cached
from tests.support.wine.prefix import windows_path

CHECKOUT = Path(__file__).parents[3]
SOURCE_LINK = "ongpu-source"  # on drive C: of each machine, it leads to the source of the checkout under test


@dataclass(frozen=True)
class Recipe:
    python: str = "3.11"
    wheels: str = ""  # requirements, with spaces between
    pip: bool = True


RECIPES = {
    "empty": Recipe(),
    "empty-3.10": Recipe("3.10"),
    "torch-cpu": Recipe(wheels="torch==2.14.1 numpy"),
    "tf-2.10": Recipe("3.10", "tensorflow==2.10.1 numpy<2"),
    "tf-2.11": Recipe("3.10", "tensorflow==2.11.1 numpy<2"),
    "ort": Recipe(wheels="onnxruntime-gpu==1.22.0"),
    "cupy": Recipe(wheels="cupy-cuda12x==13.6.0"),
    "ctranslate2": Recipe(wheels="ctranslate2==4.5.0 setuptools<80"),
}


def environment(name, kind="venv"):
    """The folder of a cached environment."""
    return cached(f"{name}-{kind}", RECIPES[name], lambda folder: fresh(name, folder, kind))


def fresh(name, folder, kind="venv"):
    """A private environment that a test may change. uv's cache makes it quick."""
    recipe = name if isinstance(name, Recipe) else RECIPES[name]
    pythons.lay_out(kind, recipe.python, folder)
    site_of(folder).mkdir(parents=True, exist_ok=True)
    requirements = recipe.wheels.split()
    if recipe.pip:
        requirements.append("pip")
    if requirements:
        install(folder, *requirements)
    return folder


def product():
    """A venv with ongpu and its extras. It has none of ongpu's source, and finds that through SOURCE_LINK."""

    def build(folder):
        fresh(Recipe(pip=False), folder)
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=CHECKOUT, check=True
        )
        wheel = next(folder.glob("*.whl"))
        install(folder, f"{wheel}[setup,bench,aws]", "--constraints", CHECKOUT / "requirements.lock")
        wheel.unlink()
        shutil.rmtree(site_of(folder) / "ongpu")
        next(site_of(folder).glob("ongpu-*.dist-info/direct_url.json")).unlink()
        (site_of(folder) / "ongpu.pth").write_text(f"C:\\{SOURCE_LINK}\n")

    return cached("ongpu", tomlkit.loads((CHECKOUT / "pyproject.toml").read_text()).unwrap()["project"], build)


def prefix_of(folder):
    return folder / "python_embeded" if (folder / "python_embeded").exists() else folder


def python_of(folder):
    return folder / "Scripts/python.exe" if (folder / "pyvenv.cfg").exists() else prefix_of(folder) / "python.exe"


def site_of(folder):
    return prefix_of(folder) / "Lib/site-packages"


def install(folder, *requirements):
    """Add wheels to an environment. uv's options may be among the requirements."""
    site, scripts = site_of(folder), prefix_of(folder) / "Scripts"
    unpack(site, _version_of(folder), *requirements)
    scripts.mkdir(exist_ok=True)
    for program in site.glob("bin/*.exe"):
        program.replace(scripts / program.name)
    shutil.rmtree(site / "bin", ignore_errors=True)
    for distribution in importlib.metadata.distributions(path=[str(site)]):
        for entry in distribution.entry_points.select(group="console_scripts"):
            write_launcher(scripts / f"{entry.name}.exe", python_of(folder), entry)


def unpack(target, version, *requirements):
    _uv("install", version, "--target", target, "--link-mode=hardlink", *requirements)
    (target / ".lock").unlink(missing_ok=True)


def download(folder, version, *requirements):
    """Put the wheels of these requirements and of their dependencies in `folder`."""
    # uv resolves, since pip would judge the markers as on Linux.
    pins = _uv("compile", version, "--no-header", "--no-annotate", "-", input="\n".join(requirements)).split()
    options = ["--no-deps", "--only-binary=:all:", "--platform=win_amd64", f"--python-version={version}"]
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--dest", folder, *options, *pins], check=True)
    return folder


def _uv(command, version, *arguments, **options):
    target = ["--python", sys.executable, "--python-platform=windows", f"--python-version={version}"]
    words = [uv.find_uv_bin(), "pip", command, "-q", *target, "--only-binary=:all:", *arguments]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def _version_of(folder):
    if (folder / "pyvenv.cfg").exists():
        return (folder / "pyvenv.cfg").read_text().partition("\nversion = ")[2].split()[0]
    return "3." + next(prefix_of(folder).glob("python3?*.dll")).stem.removeprefix("python3")


def write_launcher(path, python, entry):
    """As pip makes one on Windows: distlib's launcher, the interpreter's path, then a zipped script."""
    distlib = cached("distlib", 1, lambda folder: unpack(folder, "3.11", "distlib"))
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("__main__.py", f"import sys, {entry.module} as module\nsys.exit(module.{entry.attr}())\n")
    shebang = f'#!"{windows_path(python)}"\n'.encode()
    path.write_bytes((distlib / "distlib/t64.exe").read_bytes() + shebang + archive.getvalue())
