"""Validation of a proposal's tree structure, and sums over its paths.

The sums use integers and reduce once, whereas fractions would reduce at every step.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..core.enums import Outcome
from ..core.rational import ONE, Fraction
from .proposals import MAX_NODES, Node, Proposal, Role

_PRIMARY = Role.PRIMARY
_SUCCESS = Outcome.SUCCESS


class Tree(NamedTuple):
    """Three parallel lists, with the root first and each node after its parent."""

    nodes: list[Node]
    parents: list[int]
    probabilities: list[Fraction]  # that a node runs, given that its parent ran

    def compute_reach(self) -> dict[str, Fraction]:
        """Return the probability that each node runs, by node id."""
        reach = [ONE]
        for parent, probability in zip(self.parents[1:], self.probabilities[1:], strict=True):
            reach.append(reach[parent] * probability)
        return {node.id: probability for node, probability in zip(self.nodes, reach, strict=True)}

    def compute_expected_total(self, amounts: Sequence[int]) -> Fraction:
        """Return the sum of each node's amount weighted by its reach, computed bottom-up."""
        _, parents, probabilities = self
        totals, scales = list(amounts), [1] * len(amounts)
        for child in range(len(amounts) - 1, 0, -1):
            parent = parents[child]
            numerator, denominator = probabilities[child].as_integer_ratio()
            scale = scales[child] * denominator
            totals[parent] = totals[parent] * scale + totals[child] * numerator * scales[parent]
            scales[parent] *= scale
        return Fraction(totals[0], scales[0])

    def compute_max_path_total(self, amounts: Sequence[int]) -> int:
        """Return the largest sum of `amounts`, which must be non-negative, along any path."""
        totals = [amounts[0]]
        for parent, amount in zip(self.parents[1:], amounts[1:], strict=True):
            totals.append(totals[parent] + amount)
        return max(totals)


def build_tree(proposal: Proposal) -> Tree | str:
    """Return the tree of `proposal`, or a message that says why it is invalid."""
    if len(proposal.nodes) > MAX_NODES:
        return f"it has more than {MAX_NODES} nodes"
    unreached = {node.id: node for node in proposal.nodes}
    if len(unreached) < len(proposal.nodes):
        return "two nodes have the same id"
    if [node.id for node in proposal.nodes if node.role is _PRIMARY] != [proposal.root]:
        return "its root must be its one primary node"

    nodes, parents, probabilities = tree = Tree([unreached.pop(proposal.root)], [-1], [ONE])
    indexes: dict[str, int] = {}
    can_succeed = False
    for index, node in enumerate(nodes):  # children are appended, up to MAX_NODES
        total, scale = 0, 1
        for branch in node.outcomes:
            probability, child = branch.probability, branch.next
            numerator, denominator = probability.as_integer_ratio()
            if numerator <= 0:
                return f"node {node.id} has a probability that is not above 0"
            total, scale = total * denominator + numerator * scale, scale * denominator
            if child is None:
                can_succeed = can_succeed or branch.code is _SUCCESS
            elif child in unreached:
                indexes[child] = len(nodes)
                nodes.append(unreached.pop(child))
                parents.append(index)
                probabilities.append(probability)
            elif child in indexes and parents[indexes[child]] == index:
                probabilities[indexes[child]] += probability
            else:
                return f"node {node.id} leads to {child}, which is missing or is reached already"
        if total != scale:
            return f"the probabilities of node {node.id} do not sum to 1"
    if unreached:
        return f"no outcome leads to node {min(unreached)}"
    return tree if can_succeed else "no path ends in success"
