"""The blend: a weight for each path and an offset for each output. Only this module writes it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit import recipe
from sknumembed._fit.plan import Job
from sknumembed._targets.calibration import Blend, fit_blend, fit_shift, mean_loss, rescaled
from sknumembed._targets.correction import weights_for_totals
from sknumembed._targets.quantiles import Quantiles
from sknumembed._training.batches import Batch, Rows
from sknumembed._training.callbacks import RunCallback
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.network import Ensemble
from sknumembed._warnings import warn

Score = Callable[[np.ndarray, np.ndarray], float]  # of rows and their raw outputs


def start_blend(ensemble: Ensemble, weights: ArrayLike) -> None:
    ensemble.blend[:] = ensemble.blend.new_tensor(weights)


def share_of(ensemble: Ensemble, path: int) -> float:
    return float(ensemble.blend[0, path] / ensemble.blend[0].sum())


def set_share(ensemble: Ensemble, path: int, share: float) -> None:
    """The other paths make up the difference, so that the total weight stays."""
    others = torch.arange(ensemble.blend.shape[1]) != path
    ensemble.blend[:, others] *= (1 - share) / (1 - share_of(ensemble, path))
    ensemble.blend[:, path] = ensemble.blend[:, others].sum(1) * share / (1 - share)


def scale_paths(ensemble: Ensemble, factor: float) -> None:
    ensemble.blend *= factor


def drop_path(ensemble: Ensemble, path: int) -> None:
    ensemble.blend = ensemble.blend[:, torch.arange(ensemble.blend.shape[1]) != path]


def shift_outputs(ensemble: Ensemble, shift: Tensor) -> None:
    ensemble.offsets += shift


class BlendFitter(RunCallback):
    """After each epoch, weighs the paths on the validation rows, and keeps the best weights.

    The ensemble is scored after calibration: one that merely grows overconfident is still
    improving. With `patience=None` nothing is restored.
    """

    def __init__(
        self,
        rows: Rows,
        job: Job,
        patience: int | None,
        score: Score | None,
        restores: bool,
        match_totals: Callable[[], None] | None,
    ) -> None:
        self.share_of_rows, self.is_shared = job.share_of_rows, rows.is_shared
        self.constant, self.patience, self.score = job.constant, patience, score
        self.restores, self.match_totals = restores and patience is not None, match_totals
        self.shape = 1 if rows.is_shared else len(rows.rows), len(rows)
        # Shorter lists of rows were padded by repeating them, and the repeats must not count.
        sizes = np.array([len(np.unique(own)) for own in rows.rows[: self.shape[0]]])
        self.is_real = torch.from_numpy(np.arange(len(rows)) < sizes[:, None]).flatten()

    def on_train_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        self.target, ensemble = net.target, net.module_
        self.before = Blend(*(part.cpu() for part in net.blend))
        self.prior = self.latest = self.before.weights.clamp(min=1e-6)
        self.changing = [ensemble.blend, ensemble.offsets, *(w.data for w in net.trained_weights)]
        self.best = [tensor.clone() for tensor in self.changing]
        self.best_score, self.best_epoch = -math.inf, 0
        self.results: list[Tensor] = []  # rows, targets, weights and paths: (members, rows, ...)

    def on_epoch_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        self.n_filled = 0

    def on_batch_end(self, net: EmbeddingNet, batch: Batch, training: bool, **step: Any) -> None:
        if training:
            return
        inputs, targets = batch[0], batch[0].targets
        block = torch.tensor(inputs.rows), targets, inputs.weights, step["y_pred"][1]
        # Keeping the small blocks themselves would fragment the heap: 400 MB at a million rows.
        self.results = self.results or [
            part.new_empty((*self.shape, *part.shape[1:]), device="cpu") for part in block
        ]
        start, self.n_filled = self.n_filled, self.n_filled + len(targets) // self.shape[0]
        for whole, part in zip(self.results, block, strict=True):
            whole[:, start : self.n_filled] = part.unflatten(0, (self.shape[0], -1))

    def on_epoch_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        self.rows, self.targets, weights, self.paths = (r.flatten(0, 1) for r in self.results)
        self.weights = weights * self.is_real
        if not self.paths.sum().isfinite():
            raise net.diverged("the validation outputs are not finite")
        score = self._score(net, self._calibrate(net))
        if score >= self.best_score or not self.best_epoch:
            self.best_score, self.best_epoch = score, len(net.history)
            torch._foreach_copy_(self.best, self.changing)
        if self.patience and len(net.history) - self.best_epoch >= self.patience:
            net.stop_after_epoch()

    def on_train_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        if self.restores:
            torch._foreach_copy_(self.changing, self.best)

    def loss_of(self, chosen: slice) -> float:
        """Return the latest calibrated loss of some of the paths. With none, it is a constant's."""
        data, paths = (self.targets, self.weights), self.paths[:, chosen]
        outputs = self.constant.expand(len(paths), -1)
        if paths.shape[1]:
            outputs = fit_blend(self.target, paths, *data, self.constant, self.prior[chosen])(paths)
        return mean_loss(self.target, outputs, *data)

    def _calibrate(self, net: EmbeddingNet) -> Blend:
        """Fit one blend to all members' rows, and return the blend under which they are scored."""
        ensemble, data = net.module_, (self.paths, self.targets, self.weights, self.constant)
        judged = fit_blend(self.target, *data, self.prior, self.latest, ensemble.last_share_cap)
        blend, self.latest, ratios = judged, judged.weights, judged.weights.clone()
        # A held-out row shows one member's noise, most of which cancels in the members' mean.
        # So the networks deserve more weight, by about the cube root of the number of members.
        ratios[: ensemble.n_networks] *= math.cbrt(self.shape[0])
        ratios *= ratios >= ratios.new_tensor(ensemble.min_shares()) * ratios.sum()
        if not ratios.equal(blend.weights):
            found = rescaled(self.target, *data, ratios * blend.weights.sum() / ratios.sum())
            is_past_cap = ensemble.last_share_cap < min(1, found.weights[-1])
            blend = judged if is_past_cap else found
        # An update moves the blend only as far as its few rows warrant.
        ensemble.blend.copy_(self.before.weights.lerp(blend.weights, self.share_of_rows))
        ensemble.offsets.copy_(self.before.offsets.lerp(blend.offsets, self.share_of_rows))
        if self.match_totals:
            self.match_totals()
        return net.blend if self.is_shared else judged

    def _score(self, net: EmbeddingNet, blend: Blend) -> float:
        """Record the loss and the score, and return the score by which epochs are chosen."""
        size = 1 + _limits.VALIDATION_VALUES // self.paths[0].numel()
        blocks = zip(self.paths.split(size), self.targets.split(size), strict=True)
        losses = torch.cat([self.target.loss(blend(paths), targets) for paths, targets in blocks])
        loss = float((losses * self.weights).sum() / self.weights.sum().clamp(min=1e-30))
        net.record_loss("valid_loss", loss)
        score = self._users_score(net, blend)
        net.history.record("valid_score", -loss if score is None else score)
        if score is None:
            # Once the classes are told apart, a lower loss only means more extreme outputs.
            return -max(loss, self.target.is_discrete / len(self.weights))
        return -math.inf if math.isnan(score) else score

    def _users_score(self, net: EmbeddingNet, blend: Blend) -> float | None:
        if self.score is None:
            return None
        real = self.is_real.nonzero().squeeze(1)
        real = real[self.rows[real].argsort(stable=True)]
        net.module_.eval()
        is_first_epoch = not self.best_epoch
        try:
            score = float(self.score(self.rows[real].numpy(), blend(self.paths[real]).numpy()))
            if math.isfinite(score) or not is_first_epoch:
                return score
            cause = f"it is {score}"
        except ValueError as error:
            if not is_first_epoch:
                raise
            cause = str(error)
        warn(
            f"scoring is not defined on the {len(real)} validation rows ({cause}), so the loss "
            "chooses the epoch, and validation_scores_ holds its negative. If those rows lack a "
            "class, raise validation_fraction or pass X_val."
        )
        self.score = None
        return None


def can_match_totals(rows: Rows) -> bool:
    """Tell whether these training rows know the totals better than validation rows would."""
    # Quantiles that cover their training rows cover too few new ones.
    is_honest = rows.is_cross_fitted and not isinstance(rows.target, Quantiles)
    # If a few rows outweigh the rest, the networks know them by heart and they decide the shift.
    # Under a log link, large weights are valid exposures.
    n_effective = rows.weights.sum() ** 2 / (rows.weights @ rows.weights + 1e-30)
    needed = np.clip(len(rows.weights) / 2, recipe.MIN_ROWS_TO_HOLD_OUT, recipe.HEAVY_ROWS)
    return is_honest and (rows.target.link == "log" or n_effective >= needed)


def match_totals(net: EmbeddingNet, rows: Rows, held_out: Rows | None, prior_rows: int) -> None:
    """Match the totals of the training `rows`, as far as they outweigh `prior_rows` others.

    Members that each add up do not do so together: their mean is taken before the inverse link,
    and the exponential of a mean is below the mean of the exponentials.

    Where the networks know `rows` by heart, the solved paths alone are matched on them, and the
    `held_out` rows tell what difference the networks make.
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
    shift_outputs(net.module_, change.to(net.device))


def _outputs(net: EmbeddingNet, rows: Rows, with_networks: bool) -> Tensor:
    """Return the outputs of `rows`, at their places in the source."""
    (weights, offsets), n_networks = net.blend, net.module_.n_networks
    weights, solved = weights.float().cpu(), rows.for_totals
    outputs = weights[n_networks:] @ (rows.source.solved if solved is None else solved)
    for batch in net.get_iterator(rows) if with_networks else []:
        paths = net.evaluation_step(batch)[1].cpu()
        outputs[batch[0].rows] += weights[:n_networks] @ paths[:, :n_networks]
    return outputs.add_(offsets.cpu())


def relax_amplification(ensemble: Ensemble, share: float) -> None:
    """Bring weights that add up to more than 1 this `share` of the way back, on a log scale.

    They make up for networks that stopped early, whose outputs grow with further training.
    """
    scale_paths(ensemble, max(1.0, float(ensemble.blend[0].sum())) ** -share)
