"""Checkpoints: the totals of finished passes, and the partial totals of the one that is running."""

import io
import re
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from upath import UPath

from scalehsic.engine.tree import SUFFIX, Node, State, Tree, pack, unpack
from scalehsic.files import names_in, remove, retrying, write_whole

INTERVAL = 2.0  # seconds of work that a kill may lose
SHARE = 0.02  # of the time may go to checkpoints: slow ones are taken less often
SMALL = 2**20  # bytes. A larger total has a file of its own, and is not sent inside a message
_PENDING = 2**24  # bytes of small totals that may wait in memory for the next write
_BATCH = ".v2.zip"
_NODE = re.compile(rf"(.*)@(\d+)_(\d+){re.escape(SUFFIX)}")


def _next_due(took: float) -> float:
    return time.monotonic() + max(INTERVAL, took / SHARE)


class Journal:
    """What earlier runs of a job left in `folder`, and the small totals that this run adds.

    Those gather in memory and go out together, so that a thousand short passes cost a few writes.
    A damaged file is ignored, which only costs its work again.
    """

    def __init__(self, folder: UPath) -> None:
        self.folder, self.due = folder, _next_due(0)
        self.seconds = 0.0  # spent on writing
        self._pending: dict[str, bytes] = {}
        self._totals: dict[str, bytes] = {}
        self._nodes: dict[str, list[Node]] = defaultdict(list)
        names = names_in(folder)
        self._batches = sum(name.endswith(_BATCH) for name in names)
        for name in names:
            if found := _NODE.fullmatch(name):
                self._nodes[found[1]].append(Node(int(found[2]), int(found[3]), folder / name))
            elif name.endswith(_BATCH) and _is_intact(folder / name):
                with zipfile.ZipFile(io.BytesIO((folder / name).read_bytes())) as batch:
                    self._totals |= {entry: batch.read(entry) for entry in batch.namelist()}
        self.inherited = self.used = bool(self._totals or self._nodes)

    def restore(self, name: str, tree: Tree) -> None:
        """Put in the tree the blocks that an earlier run finished in the pass of this name."""
        reached, found = 0, []
        if name in self._totals:
            found = [Node(0, tree.count, unpack(io.BytesIO(self._totals.pop(name))))]
            reached = tree.count
        for node in sorted(self._nodes.pop(name, []), key=lambda node: (node.start, -node.stop)):
            if (
                node.start == reached
                and not isinstance(node.value, dict)
                and _is_intact(node.value)
            ):
                found.append(node)
                reached = node.stop
        tree.nodes = found or tree.nodes

    def keep(self, name: str, total: State) -> None:
        """Record the small total of a finished pass."""
        pack(packed := io.BytesIO(), total)
        self._pending[name] = packed.getvalue()
        if time.monotonic() >= self.due or sum(map(len, self._pending.values())) > _PENDING:
            self.flush()

    def flush(self) -> None:
        began = time.monotonic()
        if self._pending:
            with zipfile.ZipFile(content := io.BytesIO(), "w") as batch:
                for name, packed in self._pending.items():
                    batch.writestr(name, packed)
            self._batches += 1
            retrying(write_whole, self.folder / f"{self._batches:08}{_BATCH}", content.getvalue())
            self._pending, self.used = {}, True
        took = time.monotonic() - began
        self.seconds, self.due = self.seconds + took, _next_due(took)

    def forget(self) -> None:
        """Drop everything, because the input or the files that those blocks wrote have changed."""
        remove(self.folder)
        for held in (self._pending, self._totals, self._nodes):
            held.clear()
        self.inherited = self.used = False


def _is_intact(path: UPath) -> bool:
    with suppress(Exception), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        return archive.testzip() is None
    return False


class Checkpoints:
    """Says when one pass's partial totals go to files, and deletes those that are superseded.

    They go there for a later run if the job has a `journal`. They also go there if they would take
    more than `room` bytes, and so that a lost worker does not take hours of work with it.
    """

    def __init__(
        self, name: str, folder: Callable[[], UPath], journal: Journal | None, room: float
    ) -> None:
        self.name, self._folder, self.journal, self.room = name, folder, journal, room
        self._due = journal.due if journal else _next_due(0)
        self._files: set[UPath] = set()

    @property
    def stem(self) -> UPath:
        """How the files' paths begin. Asking for it makes the job's folder."""
        return self._folder() / self.name

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    @property
    def begun(self) -> bool:
        """Whether part of this pass is in the journal's files. Its total must then go there too."""
        return bool(self.journal and self._files)

    def restore(self, tree: Tree) -> None:
        if self.journal:
            self.journal.restore(self.name, tree)
            self._files = _files_of(tree)

    def offer(self, tree: Tree) -> None:
        """Store a tree that is being built in this process, if it is time to."""
        waiting = tree.leading()[:-1]  # the last is about to be used
        if (self.journal and self.due) or sum(node.nbytes for node in waiting) > self.room:
            self.store(tree)

    def store(self, tree: Tree) -> None:
        began = time.monotonic()
        tree.store(self.stem)
        self.stored(tree, time.monotonic() - began)

    def stored(self, tree: Tree, seconds: float) -> None:
        """Take note that this tree, which took so long to store, is all that must be kept."""
        self._delete_all_but(_files_of(tree))
        if self.journal:
            self.journal.flush()
            self.journal.seconds += seconds
            self.journal.used = True
        self._due = _next_due(seconds)

    def finish(self, tree: Tree) -> State:
        """The total of a whole tree, which a resumed job will find."""
        total = tree.total()
        if not self.journal:
            self._delete_all_but(set())
        elif self.begun or tree.nbytes > SMALL:
            self.store(tree)
        else:
            self.journal.keep(self.name, total)
        return total

    def _delete_all_but(self, kept: set[UPath]) -> None:
        for path in self._files - kept:
            with suppress(OSError):  # the job's folder goes in the end
                path.unlink()
        self._files = kept


def _files_of(tree: Tree) -> set[UPath]:
    return {node.value for node in tree.nodes if not isinstance(node.value, dict)}
