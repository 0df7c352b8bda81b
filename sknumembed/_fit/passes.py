"""Keep a stream's further passes over the same rows from making the networks too sure.

A stream has no early stopping. So from the second pass on each member leaves out some rows, and a
network whose outputs are too extreme for those rows is scaled down.
"""

import numpy as np
import torch

from sknumembed._fit import recipe
from sknumembed._fit.rows import Sample
from sknumembed._targets.calibration import fit_temperature
from sknumembed._training.batches import Rows
from sknumembed._training.net import EmbeddingNet


def held_out_in_a_further_pass(sample: Sample, n_members: int) -> np.ndarray:
    """Mark the held-out (members, rows). A hash of the input chooses alike in every pass."""
    n_parts = round(1 / recipe.VALIDATION_FRACTION)
    parts = (sample.input_hashes >> np.uint64(40)) % np.uint64(n_parts)
    is_held = np.asarray(parts == np.arange(n_members)[:, None] % n_parts)
    return np.asarray(is_held & ~is_held.all(1, keepdims=True))


def temper_networks(net: EmbeddingNet, rows: Rows, is_held: np.ndarray, share: float) -> None:
    """Scale down each network's last layer by the temperature that its held-out rows give.

    The rows are this `share` of all that the model has seen, and a few must not overrule the rest.
    """
    most = is_held.sum(1).max()
    held = np.argsort(~is_held, axis=1, kind="stable")[:, :most]  # filled up with other rows
    outputs, order = [], []
    for batch in net.get_iterator(rows.with_rows(held)):
        outputs.append(net.evaluation_step(batch)[1].cpu().unflatten(0, (len(held), -1)))
        order.append(batch[0].rows.reshape(len(held), -1))
    is_real = np.take_along_axis(is_held, judged := np.hstack(order), 1)
    paths, judged = torch.cat(outputs, 1)[torch.from_numpy(is_real)], judged[is_real]
    data = torch.from_numpy(rows.targets[judged]), torch.from_numpy(rows.weights[judged])
    for network in range(net.module_.n_networks):
        own = paths[:, network].contiguous()
        scale = float(fit_temperature(rows.target, own, *data, own.mean(0).double()).weights)
        last, *others = net.module_.output_layers(network)
        if scale < 1 and last.weight.requires_grad:
            for layer in last, *others:  # the biases stay, as one chunk tells little of the level
                layer.weight.data.mul_(scale ** min(1, recipe.TEMPERING * share))
