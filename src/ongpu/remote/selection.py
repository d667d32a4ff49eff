"""From what a user selected to the machines that are asked."""

import contextlib
import sys
from collections.abc import Iterator

from ongpu.model.fleet import Selection
from ongpu.remote.hostlist import names_in
from ongpu.remote.node import USUAL, JobSize, Node
from ongpu.remote.ssh import Ssh


@contextlib.contextmanager
def connect(selection: Selection, gpus: int | None, size: JobSize = USUAL) -> Iterator[list[Node]]:
    """Yield the nodes. `gpus`, None for all, and `size` are what to ask of a scheduler, unless the user says."""
    if selection.gpus_per_node is not None:
        gpus = selection.gpus_per_node.number
    if selection.slurm:
        from ongpu.remote import slurm

        yield slurm.nodes(selection, gpus, size)
    elif selection.ray is not None:
        from ongpu.remote import ray

        with ray.nodes(selection.ray, names_in(selection.nodes or ""), gpus, selection.limit) as nodes:
            yield nodes
    else:
        # Several questions at once would fight over the terminal.
        interactive = len(selection.names) == 1 and sys.stderr.isatty()
        yield [Node(Ssh(name, interactive=interactive)) for name in selection.names]
