"""Slips in the names that `ongpu aws` is given. A package or a type that is merely unknown is no error."""

from collections.abc import Sequence

from ongpu.catalog import instances
from ongpu.frameworks import FRAMEWORKS, KNOWN, canonical, module_of
from ongpu.install.request import Request, requirement_name
from ongpu.model.errors import InputError
from ongpu.model.words import closest


def require_type_name(name: str) -> None:
    """Raise InputError unless this can be the name of an instance type, even of one that is newer than ongpu."""
    if not instances.NAME.fullmatch(name):
        hint = instances.similar_type(name) or "`ongpu aws pick` lists them."
        raise InputError(f"`{name}` is not the name of an instance type; give it as g5.xlarge", hint)


def require_no_slip(specs: Sequence[str], request: Request) -> None:
    """Raise InputError if no framework is named, and a spec is a card, a type or a framework with a letter wrong.

    Real packages are often called after a framework, as torchx is, so a longer name is no slip.
    """
    if request.frameworks:
        return
    spellings = {spelling: one.name for one in FRAMEWORKS.values() for spelling in (one.name, *one.aliases)}
    cards = {row.gpu.lower() for row in instances.table().types}
    for name in filter(None, map(requirement_name, specs)):
        if canonical(name) in KNOWN or module_of(name):
            continue
        as_type = ".".join(name.rsplit("-", 1))  # a requirement's name has lost its dot
        if name in cards or instances.by_name(as_type):
            hint = f"Name the framework, and the type with `--instance`. {instances.similar_type(as_type)}"
            raise InputError(f"`{as_type}` is hardware, not a package", hint)
        match = closest(name, spellings)
        if match and abs(len(match) - len(name)) <= 1 and not name.startswith(match):
            hint = f"Did you mean `{spellings[match]}`? If `{name}` is right, name the framework that it uses as well."
            raise InputError(f"ongpu knows no framework `{name}`", hint)
