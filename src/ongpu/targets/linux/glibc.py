"""What a build of glibc's loader takes for granted. Distributions differ, so it is read from the loader's own file."""

import fnmatch
import os
import re
from functools import cached_property
from pathlib import Path

import msgspec

from ongpu.formats.ld_cache import CacheEntry, read_cache
from ongpu.model.versions import numbers
from ongpu.targets.base import SystemInfo, Target


class ProcessorKind(msgspec.Struct, frozen=True):
    name: str
    cache_flags: int  # of its libraries in ld.so.cache: sysdeps/generic/ldconfig.h
    loader: str


# By the number in an ELF header.
PROCESSORS = {
    62: ProcessorKind("x86_64", 0x303, "/lib64/ld-linux-x86-64.so.2"),
    183: ProcessorKind("aarch64", 0xA03, "/lib/ld-linux-aarch64.so.1"),
    21: ProcessorKind("ppc64le", 0x503, "/lib64/ld64.so.2"),
}
# What each level adds (sysdeps/x86/get-isa-level.h), as /proc/cpuinfo spells it.
_LEVELS = {
    "x86-64-v2": {"cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2"},
    "x86-64-v3": {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"},
    "x86-64-v4": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}
# Only Intel's processors get these names: sysdeps/x86/cpu-features.c.
_HASWELL = {"avx2", "fma", "bmi1", "bmi2", "abm", "movbe", "popcnt"}
_XEON_PHI = {"avx512cd", "avx512er", "avx512pf"}
_AVX512_1 = {"avx512cd", "avx512bw", "avx512dq", "avx512vl"}
_HWCAPS = "glibc-hwcaps"
_SPECIAL_FOLDERS = (_HWCAPS, "tls", "haswell", "xeon_phi", "avx512_1")
_LEGACY_UNTIL = (2, 37)  # the release that stopped searching tls/, haswell/ and the like

_RELEASE = re.compile(rb"release version (\d+\.\d+)")
_FOLDER_LIST = re.compile(rb"/[\w.+/-]{1,200}/\0(?:/[\w.+/-]{1,200}/\0)*")
_LIB = re.compile(r"/(lib\d*(?:/[\w-]+-linux-\w+)?)/?$")
_CACHE = re.compile(rb"(/[\w.+/-]{0,200}ld\.so\.cache)\0")


class Glibc:
    def __init__(self, target: Target, loader: str, processor: ProcessorKind) -> None:
        self._target, self._processor = target, processor
        data = target.read_bytes(loader)
        release, cache = _RELEASE.search(data), _CACHE.search(data)  # the loader names its release from 2.33
        self._has_legacy_folders = not release or numbers(release[1].decode()) < _LEGACY_UNTIL
        self._has_hwcaps = _HWCAPS.encode() in data
        self._cache_path = cache[1].decode() if cache else "/etc/ld.so.cache"
        self.preload_list = os.path.join(os.path.dirname(self._cache_path), "ld.so.preload")
        self.default_folders = _default_folders(data)

    @property
    def lib(self) -> str:
        """Return what `$LIB` stands for."""
        match = _LIB.search(self.default_folders[0]) if self.default_folders else None
        return match[1] if match else "lib"

    @property
    def platform(self) -> str:
        """Return what `$PLATFORM` stands for."""
        if self._intel_features >= _XEON_PHI:
            return "xeon_phi"
        return "haswell" if self._intel_features >= _HASWELL else self._processor.name

    def variants_of(self, folder: str) -> list[str]:
        """Return the subfolders with libraries for this very processor, best first, and then the folder itself."""
        names = (*_SPECIAL_FOLDERS, self._processor.name)
        if not any(self._target.is_dir(os.path.join(folder, name)) for name in names):
            return [folder]
        levels = [os.path.join(folder, _HWCAPS, level) for level in self._levels]
        return [*filter(self._target.is_dir, levels), *self._nested(folder, self._legacy_names)]

    def cached(self, name: str) -> str | None:
        """Return the file that ld.so.cache has for a name: search_cache, in elf/dl-cache.c."""
        entries = self._cache.get(name, [])
        special = {os.path.basename(os.path.dirname(entry.path)): entry for entry in entries[::-1] if entry.hwcap}
        for level in self._levels if special else ():
            if level in special:
                return special[level].path
        for entry in entries:
            if not entry.hwcap or os.path.basename(os.path.dirname(entry.path)) in self._legacy_names:
                return entry.path
        return None

    @cached_property
    def uncached_folders(self) -> list[str]:
        """Return the folders that stand in for a cache which is yet to be made."""
        return configured_folders(self._target) if awaits_ldconfig(self._target, self._cache_path) else []

    @cached_property
    def _cache(self) -> dict[str, list[CacheEntry]]:
        by_name: dict[str, list[CacheEntry]] = {}
        for entry in read_cache(self._target.read_bytes(self._cache_path)):
            if entry.flags == self._processor.cache_flags:
                by_name.setdefault(entry.name, []).append(entry)
        return by_name

    def _nested(self, folder: str, names: list[str]) -> list[str]:
        """Return each existing path made of some of `names`, in their order, with the deepest first."""
        found = []
        for index, name in enumerate(names):
            if self._target.is_dir(os.path.join(folder, name)):
                found += self._nested(os.path.join(folder, name), names[index + 1 :])
        return [*found, folder]

    @cached_property
    def _levels(self) -> list[str]:
        """Return the names under glibc-hwcaps that this processor can use, best first."""
        levels: list[str] = []
        for level, features in _LEVELS.items():
            if not self._has_hwcaps or not features <= self._features:
                break
            levels.insert(0, level)
        return levels

    @cached_property
    def _legacy_names(self) -> list[str]:
        if not self._has_legacy_folders:
            return []
        names = ["tls", self.platform]
        if self._intel_features >= _AVX512_1 and "avx512er" not in self._features:
            names.append("avx512_1")
        if self._processor.name == "x86_64":
            names.append("x86_64")
        return names

    @cached_property
    def _features(self) -> set[str]:
        """Return the first processor's vendor and flags. Files alone have none, and get the plain libraries."""
        first = self._target.read("/proc/cpuinfo").partition("\n\n")[0]
        return set(" ".join(re.findall(r"^(?:vendor_id|flags)\s*:(.*)", first, re.MULTILINE)).split())

    @property
    def _intel_features(self) -> set[str]:
        return self._features if "GenuineIntel" in self._features else set()


def _default_folders(loader: bytes) -> list[str]:
    """Return `system_dirs` of elf/dl-load.c: folders that follow each other, each ending in a slash and a null."""
    for match in _FOLDER_LIST.finditer(loader):
        folders = [folder for folder in match[0].decode().split("/\0") if _LIB.search(folder)]
        if folders:
            return list(dict.fromkeys(folders))
    return []


def awaits_ldconfig(target: Target, cache: str | Path) -> bool:
    """Return whether ld.so.conf stands in for the cache.

    The loader never reads that file, so on a running machine it counts for nothing until ldconfig has run.
    """
    return not target.is_running and not target.exists(cache)


def configured_folders(target: Target) -> list[str]:
    """Return the folders that ldconfig would take from ld.so.conf and the files that it includes."""
    folders: list[str] = []
    seen: set[str] = set()
    pending = [("/etc/ld.so.conf", "include ld.so.conf")]  # lines with their files, the next one last
    while pending:
        file, line = pending.pop()
        words = line.partition("#")[0].split()
        if words[:1] == ["include"]:
            patterns = [os.path.join(os.path.dirname(file), pattern) for pattern in words[1:]]
            for path in reversed([path for pattern in patterns for path in _glob(target, pattern)]):
                if target.real_path(path) not in seen:
                    seen.add(target.real_path(path))
                    pending += [(path, included) for included in reversed(target.read_paths(path))]
        elif words and words[0].startswith("/"):
            # An old form adds `=TYPE`.
            folders.append(os.path.normpath(line.partition("#")[0].partition("=")[0].strip()))
    return list(dict.fromkeys(folders))


def _glob(target: Target, pattern: str) -> list[str]:
    paths = ["/"]
    for part in filter(None, pattern.split("/")):
        if re.search(r"[*?[]", part):
            visible = ((path, name) for path in paths for name in target.names(path) if not name.startswith("."))
            paths = [os.path.join(path, name) for path, name in visible if fnmatch.fnmatchcase(name, part)]
        else:
            paths = [os.path.join(path, part) for path in paths]
    return paths


def stored_system(target: Target) -> SystemInfo:
    """Return what the files alone say of a system: whose loader they hold, and which glibc."""
    for processor in PROCESSORS.values():
        if target.is_file(processor.loader):
            libc = os.path.join(os.path.dirname(target.real_path(processor.loader)), "libc.so.6")
            release = _RELEASE.search(target.read_bytes(libc))
            return SystemInfo("Linux", processor.name, glibc=release[1].decode() if release else None)
    return SystemInfo("Linux", "")
