"""The functions on paths that never touch a disk, for code that may not import `os`."""

from os.path import basename, dirname, join, normpath

__all__ = ["basename", "dirname", "join", "normpath"]
