"""Projects as people write them, for each manager. URL stands for the indexes on loopback."""

from ongpu.catalog import cuda
from ongpu.install.choose import Platform
from tests.support.projects import PYTHON

T4 = Platform((cuda.offer("7.5", "535.104.05", None),), ("T4",), glibc="2.35", python="3.11")
PROJECT = f'[project]\nname = "My_App"  # ours\nversion = "1"\nrequires-python = ">={PYTHON}"\n'
SOURCE = '\n[[tool.poetry.source]]\nname = "main"\nurl = "URL/simple"\n'
CU130 = SOURCE + '\n[[tool.poetry.source]]\nname = "new"\nurl = "URL/whl/cu130"\npriority = "explicit"\n'
POETRY = "\n[tool.poetry]\npackage-mode = false\n"
TABLES = f'{POETRY}\n[tool.poetry.dependencies]\npython = "^{PYTHON}"\n'
# pixi would fetch its table of conda's names for wheels from a host that is no registry.
WORKSPACE = 'channels = ["conda-forge"]\nconda-pypi-map = { conda-forge = "names.json" }\n'
PIXI = f'[workspace]\n{WORKSPACE}platforms = PLATFORMS\n\n[pypi-options]\nindex-url = "URL/simple"\n\n[dependencies]\npython = "{PYTHON}.*"\n\n'
PIXI_ONE, PIXI_TWO = (PIXI.replace("PLATFORMS", one) for one in ('["linux-64"]', '["linux-64", "osx-arm64"]'))
UV_INDEX = '\n[[tool.uv.index]]\nname = "{0}"\nurl = "URL/whl/{0}"\nexplicit = true\n'
# A package that builds with nothing to download, and writes into its own tree as setuptools does.
BACKEND = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
LIBRARY = {
    "../lib/pyproject.toml": f'[project]\nname = "lib"\nversion = "1"\ndependencies = ["trainer"]\n{BACKEND}',
    "../lib/backend.py": """import zipfile
def build_wheel(folder, *_, **__):
    open("built", "a").write("x")
    with zipfile.ZipFile(f"{folder}/lib-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\nRequires-Dist: trainer\\n")
        wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("lib-1.dist-info/RECORD", "")
    return "lib-1-py3-none-any.whl"
""",
}
CASES = {
    "uv": PROJECT + 'dependencies = [\n    "torch>=2.2",  # why\n    "torchvision",\n    "unrelated",\n]\n',
    "uv pinned": PROJECT + 'dependencies = ["torch==2.14.1", "torchvision==0.29.1", "unrelated"]\n',
    "uv group": PROJECT + '[project.optional-dependencies]\nmore = ["unrelated"]\n[dependency-groups]\ndev = ["torch"]\n',
    "uv source": PROJECT + 'dependencies = ["torch", "torchvision"]\n\n[tool.uv.sources]\ntorch = { index = "cu130" }\ntorchvision = { index = "cu130" }\n' + UV_INDEX.format("cu130"),
    "uv path": {"pyproject.toml": PROJECT + 'dependencies = ["lib"]\n[tool.uv.sources]\nlib = { path = "../lib" }\n', **LIBRARY},
    "uv workspace": {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]\n',
        "libs/a/pyproject.toml": PROJECT + 'dependencies = ["torch", "torchvision"]\n',
    },
    "poetry": PROJECT + 'dependencies = [\n    "torch (>=2.14.1,<3.0.0)",\n    "torchvision",\n    "unrelated",\n]\n' + POETRY + SOURCE,
    "poetry pinned": PROJECT + 'dependencies = ["torch==2.14.1", "torchvision==0.29.1"]\n' + POETRY + SOURCE,
    "poetry tables": TABLES + 'torch = "^2.14"  # why\ntorchvision = "^0.29"\nunrelated = "*"\n' + SOURCE,
    "poetry group": PROJECT + '[dependency-groups]\ndev = ["torch"]\n' + POETRY + SOURCE,
    "poetry source": PROJECT + 'dependencies = ["torch"]\n' + POETRY + '[tool.poetry.dependencies]\ntorch = { source = "new" }\n' + CU130,
    "poetry path": {"pyproject.toml": TABLES + 'lib = { path = "../lib" }\n' + SOURCE, **LIBRARY},
    "poetry absolute": {"pyproject.toml": PROJECT + 'dependencies = ["lib @ file://TOP/lib"]\n' + POETRY + SOURCE, **LIBRARY},
    "poetry-1": TABLES + 'unrelated = "*"\n[tool.poetry.group.ml.dependencies]\ntorch = "^2.2"\ntorchvision = "*"\n' + SOURCE,
    "pixi": {"pixi.toml": PIXI_ONE + '[pypi-dependencies]\ntorch = ">=2.2"  # why\ntorchvision = "*"\nunrelated = "*"\n'},
    "pixi platforms": {"pixi.toml": PIXI_TWO + '[pypi-dependencies]\ntorch = "==2.14.1"\ntorchvision = "==0.29.1"\n'},
    "pixi path": {"pixi.toml": PIXI_TWO + '[pypi-dependencies]\nlib = { path = "../lib" }\n', **LIBRARY},
    "pixi pyproject": PROJECT + 'dependencies = ["torch>=2.14", "torchvision"]\n\n' + PIXI_TWO.replace("\n[", "\n[tool.pixi.").replace("[workspace", "[tool.pixi.workspace"),
}  # fmt: skip
