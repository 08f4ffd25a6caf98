"""Merging the results of a pass in an order that depends only on the number of its blocks.

Floating-point addition is not associative, so the order decides the last bits. Blocks 0 and 1 are
merged, and blocks 2 and 3, then those two totals, and so on up a binary tree. Any process can build
any part of that tree, from results that arrive in any order, and get the same bits.
"""

import bisect
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from upath import UPath

from scalehsic.files import replacing, retrying

State = dict[str, Any]  # what a block gives: arrays and numbers by name, which need no pickle
Merge = Callable[[State, State], State]

SUFFIX = ".v1.npz"


@dataclass
class Node:
    """The total of the blocks from `start` up to `stop`, in memory or in a file."""

    start: int
    stop: int
    value: State | UPath

    def state(self) -> State:
        return self.value if isinstance(self.value, dict) else retrying(_read, self.value)

    @cached_property
    def nbytes(self) -> int:
        """The memory that it holds."""
        values = self.value.values() if isinstance(self.value, dict) else ()
        return sum(getattr(value, "nbytes", 8) for value in values)


@dataclass
class Tree:
    """The results of some of a pass's `count` blocks, merged as far as they can be yet."""

    count: int
    merge: Merge
    nodes: list[Node] = field(default_factory=list)  # in the order of their blocks

    def add(self, node: Node) -> None:
        nodes = self.nodes
        place = bisect.bisect(nodes, node.start, key=lambda each: each.start)
        nodes.insert(place, node)
        while True:
            if place and self._siblings(nodes[place - 1], nodes[place]):
                place -= 1
            elif place + 1 == len(nodes) or not self._siblings(nodes[place], nodes[place + 1]):
                return
            left, right = nodes[place], nodes.pop(place + 1)
            nodes[place] = Node(left.start, right.stop, self.merge(left.state(), right.state()))

    def _siblings(self, left: Node, right: Node) -> bool:
        if left.stop != right.start:
            return False
        width = 2 * (left.stop - left.start)
        return left.start % width == 0 and right.stop == min(left.start + width, self.count)

    def leading(self) -> list[Node]:
        """The nodes that cover the first blocks without a gap."""
        found, reached = [], 0
        for node in self.nodes:
            if node.start <= reached:
                found.append(node)
                reached = node.stop
        return found

    @property
    def done(self) -> int:
        """How many of the first blocks are in the tree."""
        return max((node.stop for node in self.leading()), default=0)

    def total(self) -> State:
        """The result of the pass, once every block has been added."""
        return self.nodes[0].state() if self.nodes else {}

    def store(self, stem: UPath) -> None:
        """Move the leading nodes from memory to files, whose names are `stem` and their range."""
        for place, node in enumerate(self.leading()):
            if isinstance(node.value, dict):
                path = stem.with_name(f"{stem.name}@{node.start}_{node.stop}{SUFFIX}")
                retrying(_write, path, node.value)
                self.nodes[place] = Node(node.start, node.stop, path)

    @property
    def nbytes(self) -> int:
        return sum(node.nbytes for node in self.nodes)


def pack(file: Any, state: State) -> None:
    """Write a state. The first character of each name says whether it was a Python number."""
    marks = {name: "=" if type(v) in (bool, int, float) else "_" for name, v in state.items()}
    np.savez(file, allow_pickle=False, **{marks[name] + name: state[name] for name in state})


def unpack(file: Any) -> State:
    with np.load(file, allow_pickle=False) as arrays:
        return {n[1:]: arrays[n].item() if n[0] == "=" else arrays[n][()] for n in arrays}


def _write(path: UPath, state: State) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        pack(file, state)


def _read(path: UPath) -> State:
    # Whole, since zipfile seeks before the start of an empty archive, which a remote file refuses.
    return unpack(io.BytesIO(path.read_bytes()))
