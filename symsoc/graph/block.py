"""The body of one generated function: what it writes, and where."""

from dataclasses import dataclass, field
from typing import NamedTuple

from symsoc.graph.nodes import Node


class Store(NamedTuple):
    """array[row] = value on every lane, or += if `add`."""

    array: str
    row: int
    value: Node
    add: bool = False


class Tally(NamedTuple):
    """array[place + offset] += value, summed over the lanes."""

    array: str
    place: Node
    offset: int
    value: Node


@dataclass(eq=False)
class Block:
    stores: list[Store] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    effects: list[Node] = field(default_factory=list)  # calls that must run although nothing reads their outputs

    @property
    def roots(self) -> list[Node]:
        tallied = [node for tally in self.tallies for node in (tally.place, tally.value)]
        return [*(store.value for store in self.stores), *tallied, *self.effects]


def stores(array: str, values: list[Node], add: bool = False) -> list[Store]:
    return [Store(array, row, value, add) for row, value in enumerate(values)]
