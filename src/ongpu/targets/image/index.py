"""The entries of an image's layers, and the one tree that they make.

They lie in a temporary database, so that memory does not grow with their number. The rules for whiteouts are those of
https://github.com/opencontainers/image-spec/blob/main/layer.md.
"""

import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from ongpu.formats.tar import EntryKind, TarEntry, rooted
from ongpu.model.errors import InputError

MOST_ENTRIES, MOST_BYTES = 2_000_000, 128 << 30
_WHITEOUT, _OPAQUE = b".wh.", b".wh..wh..opq"
_BATCH = 100  # older releases of SQLite take 999 values in a statement
_MOST_FOLDERS = 2000
_COLUMNS = "layer, kind, size, offset, mode, link, extents"


class IndexedFile(NamedTuple):
    layer: int
    kind: EntryKind
    size: int = 0
    offset: int = 0  # in its layer
    mode: int = 0o755
    link: bytes = b""
    extents: bytes = b""  # the parts that were kept of it, if its layer is compressed


class LayerIndex:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # SQLite removes it, however the process ends
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute(
            f"CREATE TABLE entries (folder, name, {_COLUMNS}, PRIMARY KEY (folder, name, layer)) WITHOUT ROWID"
        )
        self._rows: list[tuple[object, ...]] = []
        self._folders: set[tuple[int, bytes]] = set()  # some that are known to have an entry
        self._entries = 0

    def close(self) -> None:
        self._database.close()

    def add(self, layer: int, entry: TarEntry, extents: bytes) -> None:
        folder, _, name = entry.path.rpartition(b"/")
        if folder and (layer, folder) not in self._folders:
            self._add_folders(layer, folder)
        if entry.kind == "folder":
            self._folders.add((layer, entry.path))
        self._count()
        if name:
            self._rows.append((folder, name, layer, *entry[1:], extents))
        if len(self._rows) >= _BATCH or len(self._folders) >= _MOST_FOLDERS:
            self._flush()

    def named(self, folder: bytes, name: bytes) -> dict[int, IndexedFile]:
        """Return each layer's entry for a path."""
        self._flush()
        rows = self._database.execute(f"SELECT {_COLUMNS} FROM entries WHERE folder = ? AND name = ?", (folder, name))
        return {row[0]: IndexedFile(*row) for row in rows}

    def inside(self, folder: bytes, layer: int) -> list[tuple[bytes, str]]:
        """Return the name and the kind of a layer's entries in a folder."""
        self._flush()
        query = "SELECT name, kind FROM entries WHERE folder = ? AND layer = ?"
        return self._database.execute(query, (folder, layer)).fetchall()

    def _add_folders(self, layer: int, path: bytes) -> None:
        """Add a folder and those above it. An archive need not list them."""
        while path and (layer, path) not in self._folders:
            self._folders.add((layer, path))
            path, _, name = path.rpartition(b"/")
            row = (path, name, *IndexedFile(layer, "folder"))
            if self._database.execute("INSERT OR IGNORE INTO entries VALUES (?,?,?,?,?,?,?,?,?)", row).rowcount:
                self._count()

    def _count(self) -> None:
        self._entries += 1
        if self._entries > MOST_ENTRIES:
            raise InputError(f"it has more than {MOST_ENTRIES:,} files, which is ongpu's limit")

    def _flush(self) -> None:
        # With one statement for each row, the thread that decompresses would wait for the interpreter far more often.
        if self._rows:
            values = ",".join(["(?,?,?,?,?,?,?,?,?)"] * len(self._rows))
            self._database.execute(f"INSERT OR REPLACE INTO entries VALUES {values}", list(chain(*self._rows)))
            self._rows.clear()
        if len(self._folders) >= _MOST_FOLDERS:
            self._folders.clear()


class _Merged(NamedTuple):
    file: IndexedFile
    layers: tuple[int, ...] = ()  # of a folder: those whose entries show in it, the top one first


class Overlay:
    """Layers on top of each other. Paths are from the root, and hold no link."""

    def __init__(self, index: LayerIndex, layers: Sequence[int]) -> None:
        self._index, self._layers = index, tuple(reversed(layers))
        self._merged = lru_cache(1 << 14)(self._merge)

    def find(self, path: bytes) -> IndexedFile | None:
        merged = self._merged(path)
        return merged.file if merged else None

    def children(self, folder: bytes) -> dict[bytes, bool]:
        """Return each name in a folder, and whether it is a folder itself."""
        merged, removed = self._merged(folder), set[bytes]()
        found: dict[bytes, bool] = {}
        for layer in merged.layers if merged else ():
            rows = self._index.inside(folder, layer)
            for name, kind in rows:
                if name not in removed and not name.startswith(_WHITEOUT):
                    found.setdefault(name, kind == "folder")
            removed.update(name.removeprefix(_WHITEOUT) for name, _ in rows if name.startswith(_WHITEOUT))
        return found

    def _merge(self, path: bytes) -> _Merged | None:
        if not path:
            return _Merged(IndexedFile(-1, "folder"), self._down_to_opaque(path, self._layers))
        folder, _, name = path.rpartition(b"/")
        parent = self._merged(folder)
        entries = self._index.named(folder, name) if parent and not name.startswith(_WHITEOUT) else {}
        if not parent or not entries:
            return None
        whiteouts, shown = self._index.named(folder, _WHITEOUT + name), list[IndexedFile]()
        for layer in parent.layers:
            if entry := entries.get(layer):
                if entry.kind != "folder" and not shown:
                    return self._followed(entry)
                if entry.kind != "folder":
                    break
                shown.append(entry)
            if layer in whiteouts:  # it hides only what lies in lower layers
                break
        return _Merged(shown[0], self._down_to_opaque(path, [entry.layer for entry in shown])) if shown else None

    def _down_to_opaque(self, folder: bytes, layers: Sequence[int]) -> tuple[int, ...]:
        opaque = self._index.named(folder, _OPAQUE)
        last = next((position for position, layer in enumerate(layers) if layer in opaque), len(layers))
        return tuple(layers[: last + 1])

    def _followed(self, entry: IndexedFile) -> _Merged | None:
        """Return the file that a hard link names, as it was in that layer: a later one may have removed it."""
        for _attempt in range(8):  # a hard link may name another
            if entry.kind != "hard link":
                return _Merged(entry) if entry.kind != "folder" else None
            folder, _, name = rooted(entry.link).rpartition(b"/")
            entries, below = self._index.named(folder, name), self._layers[self._layers.index(entry.layer) :]
            if not (found := next((entries[layer] for layer in below if layer in entries), None)):
                break
            entry = found
        return None
