"""Why newer builds were passed over, and when nothing fits, the smallest change that would work."""

from collections.abc import Collection

from packaging.specifiers import SpecifierSet

from ongpu.catalog import cuda, drivers
from ongpu.catalog.builds import Release
from ongpu.frameworks import FRAMEWORKS, releases
from ongpu.install.choose import Platform, matching, why_unfit
from ongpu.install.indexes import Index
from ongpu.install.windows_builds import index_out_of_reach
from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy
from ongpu.model.fit import Needs, capability_of, fit
from ongpu.model.snapshot import Host
from ongpu.model.versions import numbers
from ongpu.model.words import listed

_CODES: dict[str, Code] = {
    "driver-too-old": "driver-too-old",
    "driver-too-old-for-ptx": "driver-too-old",
    "driver-predates-card": "driver-too-old",
    "driver-dropped-card": "gpu-too-old",
    "gpu-too-old": "gpu-too-old",
    "gpu-too-new": "gpu-too-new",
    "arch-mismatch": "arch-mismatch",
}
# From the reason that is easiest to remove to the hardest.
_NEAREST = ("index", "python", "driver-too-old", "driver-too-old-for-ptx", "glibc", *_CODES, "processor")


def reason(release: Release, platform: Platform) -> str:
    why, cards, driver = why_unfit(release, platform), listed(platform.names), platform.offers[0].driver
    oldest = min((offer.capability or "" for offer in platform.offers), key=numbers)
    wanted = _driver_for(release, platform)
    return {
        "processor": f"is not built for {platform.machine}",
        "glibc": f"needs glibc {release.glibc}, and this machine has {platform.glibc}",
        "python": f"has no wheel for Python {platform.python}",
        "index": f"is only on {FRAMEWORKS[release.framework].title}'s own index, which cannot be reached",
        "driver-too-old": f"needs driver {wanted} for CUDA {release.cuda}, and this is {driver}",
        "driver-too-old-for-ptx": f"has only PTX for {cards}, which needs driver {wanted}",
        "driver-predates-card": f"cannot run, since driver {driver} is older than {cards}",
        "driver-dropped-card": f"cannot run, since driver {driver} no longer supports {cards}",
        "gpu-too-old": f"needs compute capability {_lowest(release)}, and {cards} has {oldest}",
        "gpu-too-new": f"has no kernels for a card as new as {cards}",
        "arch-mismatch": f"has no kernels for {cards}",
        None: "shares no CUDA or Python with the other frameworks asked for",
    }[why]


def against_cuda_build(framework: str, version: str, platform: Platform) -> str | None:
    """Return why no CUDA build of this release suits the card or the driver, or None if that is not so."""
    public = version.partition("+")[0]
    rows = [row for row in releases(framework, platform.system) if row.version == public]
    rows = [row for row in rows if row.machine == platform.machine]
    if not rows or not platform.offers or any(why_unfit(row, platform) not in _CODES for row in rows):
        return None
    return f"{public} {reason(min(rows, key=lambda row: numbers(row.cuda)), platform)}"


def passed_over(rows: list[Release], chosen: Release, platform: Platform) -> list[str]:
    """Return one line for each reason that a newer build, or the default wheel, was not taken."""
    groups: dict[str, list[Release]] = {}
    for row in rows[: rows.index(chosen)]:
        if row.machine == platform.machine and (not row.index or why_unfit(row, platform) == "index"):
            groups.setdefault(reason(row, platform), []).append(row)
    title = FRAMEWORKS[chosen.framework].title
    lines = []
    for why, group in groups.items():
        versions = " to ".join(dict.fromkeys(row.label for row in (group[-1], group[0])))
        lines.append(f"{title} {versions} for CUDA {listed(row.cuda for row in reversed(group))} {why}")
    return lines


def nothing_fits(
    framework: str,
    specifier: SpecifierSet,
    rows: list[Release],
    platform: Platform,
    host: Host | None,
    asked: Collection[str] = (),
) -> Finding:
    """Return the error, with the smallest change that would work.

    `host` is None when planning for another machine. `asked` has the frameworks that the user named.
    """
    title = FRAMEWORKS[framework].title
    nearest = min(
        rows,
        key=lambda row: (
            _NEAREST.index(why_unfit(row, platform) or "index"),
            numbers(_lowest(row)) if why_unfit(row, platform) == "gpu-too-old" else (),
        ),
    )
    why = why_unfit(nearest, platform) or ""
    changes, driver = [], Remedy()
    other = next(
        (
            row
            for row in _nearest_first(matching(framework, SpecifierSet(), system=platform.system), nearest)
            if not why_unfit(row, platform)
        ),
        None,
    )
    if other and (requirement := _requirement_for(other, asked)):
        changes.append(f"Ask for {requirement}, the nearest release that fits.")
    if why.startswith("driver"):
        choice = drivers.choose(
            (offer.capability for offer in platform.offers),
            _driver_for(nearest, platform) if why != "driver-dropped-card" else None,
        )
        driver = drivers.install(host, choice) if host else Remedy(f"Install {choice}.")
        changes.append(driver.text)
    elif why == "gpu-too-old":
        changes.append(f"Use a card of compute capability {_lowest(nearest)} or more.")
    elif why == "python":
        changes.append(f"Use Python {nearest.pythons[-1]}, in a new environment.")
    elif why == "glibc":
        changes.append(f"Use a distribution or a container with glibc {nearest.glibc} or newer.")
    elif why == "index" and (index := FRAMEWORKS[framework].packaging.own_index):
        if platform.system == "Windows" and nearest.index:
            return index_out_of_reach(Index(framework, nearest.index))
        changes.append(f"Make {title}'s index reachable, or name a mirror in {index.variable}.")
    text = " Or: ".join(changes) or "Use another machine, or build it from source."
    summary = (
        f"No build of {title}{f' {specifier}' if specifier else ''} fits: {nearest.label} {reason(nearest, platform)}"
    )
    return Finding(
        _CODES.get(why, "unsupported-platform"),
        "error",
        summary,
        [],
        Remedy(text, driver.commands, actions=driver.actions),
        framework,
    )


def _requirement_for(release: Release, asked: Collection[str]) -> str | None:
    """Return what to ask for to get a release. A framework that stands on it, as Chainer on CuPy, has to follow."""
    leader = next((FRAMEWORKS[name] for name in asked if FRAMEWORKS[name].stands_on == release.framework), None)
    if not leader:
        return f"{release.framework}=={release.version}"
    for major in range(1, 20):
        pairing = leader.packaging.pairing(SpecifierSet(f"=={major}.*"))
        if pairing and SpecifierSet(pairing.base).contains(release.version):
            return pairing.wheels[0]
    return None


def package_unfit(label: str, needs: Needs, why: str, platform: Platform) -> Finding:
    """Return the error for a package whose own binaries cannot run on the machine."""
    driver, cards = platform.offers[0].driver, listed(platform.names)
    if why.startswith("driver"):
        summary, advice = f"{label} cannot run on {cards} under driver {driver}", "Install a newer driver"
    else:
        summary, advice = f"{label} has no kernels for {cards}", "Use another card"
    evidence = [f"has: {' '.join(needs.targets)}"] if needs.targets else []
    remedy = Remedy(f"{advice}, or ask for a release of it that was built for this machine.")
    return Finding(_CODES[why], "error", summary, evidence, remedy)


def _nearest_first(rows: list[Release], to: Release) -> list[Release]:
    place = next((index for index, row in enumerate(rows) if row.version == to.version), 0)
    return [rows[index] for index in sorted(range(len(rows)), key=lambda index: abs(index - place))]


def _driver_for(release: Release, platform: Platform) -> str | None:
    needs_ptx = any(fit(release.needs, offer._replace(cuda="99.0")) == "ptx" for offer in platform.offers)
    if needs_ptx:
        return cuda.driver_with(release.ptx_cuda or release.cuda)
    return cuda.driver_for(release.cuda, platform.system)


def _lowest(release: Release) -> str:
    built = (
        [".".join(map(str, min(map(capability_of, release.targets))))] if release.targets else [release.needs.lowest]
    )
    return max(filter(None, [*built, cuda.lowest_card_of_cudnn(release.cudnn)]), key=numbers, default="")
