"""Shift the outputs after training, so that the predictions add up to what was observed."""

import numpy as np
import torch
from torch import Tensor

from sknumembed._fit import recipe
from sknumembed._targets.calibration import fit_shift
from sknumembed._targets.correction import weights_for_totals
from sknumembed._targets.quantiles import Quantiles
from sknumembed._training.batches import Rows
from sknumembed._training.net import EmbeddingNet


def can_match_totals(rows: Rows, held_out: Rows) -> bool:
    """Tell whether the bias correction can use the training rows, rather than held-out ones."""
    # The held-out rows would have to tell what the networks add to each class.
    is_few = len(held_out) < recipe.ROWS_PER_TOTAL * rows.target.n_outputs
    if rows.are_memorised and rows.target.is_discrete and is_few:
        return False
    # Quantiles that cover their training rows cover too few new ones.
    is_honest = rows.is_cross_fitted and not isinstance(rows.target, Quantiles)
    # If a few rows carry most of the weight, the networks overfit them, and their errors would
    # understate the bias. Under a log link, large weights are ordinary exposures.
    n_effective = rows.weights.sum() ** 2 / (rows.weights @ rows.weights + 1e-30)
    needed = np.clip(len(rows.weights) / 2, recipe.MIN_ROWS_TO_HOLD_OUT, recipe.HEAVY_ROWS)
    return is_honest and (rows.target.link == "log" or n_effective >= needed)


def match_totals(net: EmbeddingNet, rows: Rows, held_out: Rows | None, prior_rows: int) -> None:
    """Shift the outputs so that the predictions for the training `rows` add up to their targets.

    Even if each member is unbiased, the ensemble is not: the mean is taken before the inverse link,
    and the exponential of a mean is below the mean of the exponentials. In an update the shift is
    held back by the `prior_rows` that were learnt earlier.

    Where the networks overfit `rows`, those give only the bias of the solved paths. The `held_out`
    rows then tell how the networks change it.
    """

    def shift(rows: Rows, with_networks: bool, prior_rows: int = 0) -> Tensor:
        outputs, chosen = _outputs(net, rows, with_networks), rows.rows[0]
        shares = rows.weights
        if rows.baseline is not None:
            shares = weights_for_totals(net.target, shares, rows.baseline)
        targets, weights = (torch.from_numpy(x[chosen]) for x in (rows.targets, shares))
        return fit_shift(net.target, outputs[chosen.copy()], targets, weights, prior_rows)

    if held_out is not None and rows.are_memorised and not prior_rows:
        change = shift(rows.shared(), False) + (shift(held_out, True) - shift(held_out, False))
    else:
        change = shift(rows.shared(), True, prior_rows)
    if prior_rows and isinstance(net.target, Quantiles) and net.target.width == 1:
        change = change.mean()  # rows that have just been learnt would narrow the intervals
    net.module_.set_blend(net.module_.get_blend().shifted(change))


def _outputs(net: EmbeddingNet, rows: Rows, with_networks: bool) -> Tensor:
    """Return the outputs of `rows`, at their places in the feed."""
    blend, n_networks = net.blend.cpu(), net.module_.n_networks
    weights, solved = blend.weights.float(), rows.for_totals
    outputs = weights[n_networks:] @ (rows.feed.solved if solved is None else solved)
    for batch in net.get_iterator(rows) if with_networks else []:
        paths = net.evaluation_step(batch)[1].cpu()
        outputs[batch[0].rows] += weights[:n_networks] @ paths[:, :n_networks]
    return outputs.add_(blend.offsets)
