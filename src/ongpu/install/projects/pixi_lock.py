"""What pixi.lock gives one environment on one platform.

`doctor --lock` reads the file with rattler, which does not tell the index that a wheel comes from. `fix` needs that.
"""

from typing import Any

from packaging.utils import canonicalize_name

from ongpu.install.projects import locks
from ongpu.install.projects.locks import LockedPackage, LockedPackages
from ongpu.model.errors import InstallError
from ongpu.model.locks import conda_entry
from ongpu.model.names import required_name


def locked_packages(text: str, environment: str, platform: str) -> LockedPackages:
    from ruamel.yaml import YAML  # a slow import, which an edit alone does not need
    from ruamel.yaml.error import YAMLError

    try:
        lock = YAML(typ="base").load(text)  # every value stays text, as a version must
    except YAMLError as error:
        raise InstallError("pixi.lock cannot be read", str(error)) from None
    details = {entry["pypi"]: entry for entry in lock.get("packages", []) if "pypi" in entry}
    # Before version 6, a package was known by its `url`.
    details |= {
        entry["url"]: entry for entry in lock.get("packages", []) if entry.get("kind") == "pypi" and "url" in entry
    }
    packages = []
    own = lock.get("environments", {}).get(environment, {})
    for entry in own.get("packages", {}).get(platform, []):
        if entry.get("pypi") in details:
            packages.append(_wheel(entry["pypi"], details[entry["pypi"]], own.get("indexes", [])))
        elif conda := conda_entry(entry.get("conda", "")):
            packages.append(LockedPackage(conda.name, conda.version, url=entry["conda"], kind="conda"))
    return locks.keyed(packages)


def _wheel(url: str, entry: dict[str, Any], indexes: list[str]) -> LockedPackage:
    # Asked for by its address, uv would download the whole wheel just to plan. A labelled one has an index of its own.
    is_from_only_index = len(indexes) == 1 and url.startswith("http") and "+" not in entry.get("version", "")
    return LockedPackage(
        name=canonicalize_name(entry["name"]),
        version=entry.get("version", ""),
        index_url=entry.get("index") or (indexes[0] if is_from_only_index else None),
        url=url,
        hashes=(f"sha256:{entry['sha256']}",) if "sha256" in entry else (),
        depends=tuple(map(required_name, entry.get("requires_dist", []))),
    )
