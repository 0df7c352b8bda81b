"""Let a fitted ensemble see the part of a column's range that is new in a warm start."""

import copy

import numpy as np

from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._training.network import Spec


def with_wider_ranges(ensemble: TableEnsemble, edges: dict[int, np.ndarray]) -> TableEnsemble:
    """Add each feature's new `edges` that lie outside its bins, in a copy if there are any.

    The kernel and the periodic blocks only get another spec, from which they are built again.
    """
    spec = copy.deepcopy(ensemble.spec)
    if (kernel := spec["kernel"]) and not ensemble.kernel.is_frozen:  # type: ignore[union-attr]
        kernel["bin_edges"] = _extended(kernel, "ranked", edges)
    networks = enumerate(spec["networks"])
    blocks = [(n, name, block) for n, own in networks for name, block in own["blocks"].items()]
    for _, _, block in blocks:
        if "bin_edges" in block:
            block["bin_edges"] = _extended(block, "features", edges)
        elif block.get("limits"):
            wider = _extended(block | {"bin_edges": block["limits"]}, "features", edges)
            block["limits"] = [[own[0], own[-1]] for own in wider]
    if spec == ensemble.spec:
        return ensemble
    extended = copy.deepcopy(ensemble)
    for number, name, block in blocks:
        if "bin_edges" in block:
            extended.networks[number].blocks[name].extend(block["bin_edges"])
    wider_ensemble = TableEnsemble(spec, ensemble.generator)
    wider_ensemble.adopt(extended)
    return wider_ensemble


def _extended(spec: Spec, key: str, edges: dict[int, np.ndarray]) -> list[list[float]]:
    pairs = zip(spec["bin_edges"], (edges[feature] for feature in spec[key]), strict=True)
    return [[*new[new < old[0]].tolist(), *old, *new[new > old[-1]].tolist()] for old, new in pairs]
