"""Assigns a list of labels to a list of poses, given what each pairing costs (`inf` if impossible)."""

import numpy as np

from ...core.poses import Floats

Assignment = dict[int, int]
"""Label by pose."""

COST_ROUNDING = 1e-6
"""Costs that differ by less are equal: they are sums of the same terms in another order."""


def in_order(costs: Floats, without_label: Floats, unused_label: Floats) -> tuple[Assignment, float]:
    """The cheapest assignment that keeps both lists' order. `costs` is (poses, labels).

    Among equals it is the one that pairs the earliest entries, which is what a cut tail leaves.
    """
    poses, labels = costs.shape
    rest = np.zeros((poses + 1, labels + 1))  # rest[i, j]: the least cost of poses i... and labels j...
    rest[-1, :-1] = np.cumsum(unused_label[::-1])[::-1]
    rest[:-1, -1] = np.cumsum(without_label[::-1])[::-1]
    for i in reversed(range(poses)):
        for j in reversed(range(labels)):
            rest[i, j] = min(
                costs[i, j] + rest[i + 1, j + 1],
                without_label[i] + rest[i + 1, j],
                unused_label[j] + rest[i, j + 1],
            )
    assignment = {}
    i = j = 0
    while i < poses and j < labels:
        if costs[i, j] + rest[i + 1, j + 1] <= rest[i, j] + COST_ROUNDING:
            assignment[i] = j
            i += 1
            j += 1
        elif without_label[i] + rest[i + 1, j] <= rest[i, j] + COST_ROUNDING:
            i += 1
        else:
            j += 1
    return assignment, float(rest[0, 0])


def complete_out_of_order(assignment: Assignment, costs: Floats, limit: float = np.inf) -> Assignment:
    """Pairs what is left over, cheapest first. That finds entries which have changed places."""
    assignment = dict(assignment)
    for flat in np.argsort(costs, axis=None, kind="stable"):
        i, j = divmod(int(flat), costs.shape[1])
        if not costs[i, j] < limit:
            break
        if i not in assignment and j not in assignment.values():
            assignment[i] = j
    return assignment
