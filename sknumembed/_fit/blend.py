"""Fit the blend on the validation rows after each epoch, and keep the best epoch."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.plan import Job
from sknumembed._targets.blend import Blend
from sknumembed._targets.calibration import fit_blend, mean_loss, rescaled
from sknumembed._training.batches import Batch, Rows
from sknumembed._training.callbacks import RunCallback
from sknumembed._training.net import EmbeddingNet
from sknumembed._warnings import warn

Score = Callable[[np.ndarray, np.ndarray], float]  # of rows and their raw outputs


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
        self.target, self.before = net.target, net.blend.cpu()
        self.prior = self.latest = replace(self.before, weights=self.before.weights.clamp(min=1e-6))
        self.latest_rest: Blend | None = None
        self.changing = [weight.data for weight in net.trained_weights]
        self.best = [tensor.clone() for tensor in self.changing]
        self.best_blend = net.module_.get_blend()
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
            self.best_blend = net.module_.get_blend()
            _copy(self.changing, self.best)
        if self.patience and len(net.history) - self.best_epoch >= self.patience:
            net.stop_after_epoch()

    def on_train_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        if self.restores:
            net.module_.set_blend(self.best_blend)
            _copy(self.best, self.changing)

    def loss_without(self, names: Collection[str]) -> float:
        """Return the validation loss of the best blend of the other paths, as they are now."""
        blend = self._fit_some_paths(self.prior.without(names))
        return mean_loss(self.target, blend(self._outputs_of(blend)), self.targets, self.weights)

    def constant_loss(self) -> float:
        """Return the validation loss of the best constant."""
        outputs = self.constant.expand(len(self.paths), -1)
        return mean_loss(self.target, outputs, self.targets, self.weights)

    def _calibrate(self, net: EmbeddingNet) -> Blend:
        """Fit one blend to all members' rows, and return the blend under which they are scored."""
        ensemble, data = net.module_, (self.paths, self.targets, self.weights, self.constant)
        limits = ensemble.share_limits()
        caps = {name: own.highest for name, own in limits.items() if own.highest < 1}
        blend = judged = self.latest = fit_blend(self.target, *data, self.prior, self.latest, caps)
        # A held-out row shows one member's noise, most of which cancels in the members' mean.
        # So the networks deserve more weight, by about the cube root of the number of members.
        ratios = judged.weights.clone()
        ratios[judged.marks(ensemble.network_names)] *= math.cbrt(self.shape[0])
        lowest = ratios.new_tensor([limits[name].lowest for name in judged.names])
        ratios *= ratios >= lowest * ratios.sum()
        if not ratios.equal(judged.weights):
            wanted = replace(judged, weights=ratios * judged.weights.sum() / ratios.sum())
            found = rescaled(self.target, *data, wanted)
            is_past_cap = any(found.weight_of(name) > cap for name, cap in caps.items())
            blend = judged if is_past_cap else found
        # An update moves the blend only as far as its few rows warrant.
        ensemble.set_blend(self.before.towards(blend, self.share_of_rows))
        if self.match_totals:
            self.match_totals()
        return net.blend if self.is_shared else self._without(judged, caps)

    def _without(self, blend: Blend, capped: Collection[str]) -> Blend:
        """Refit the blend with no weight on the `capped` paths, to judge an epoch by.

        Their outputs are too good, so beside them the networks would seem to gain nothing more.
        """
        if not capped:
            return blend
        prior = self.prior.without(capped)
        prior = prior.scaled(self.prior.total_weight / prior.total_weight)
        found = self.latest_rest = self._fit_some_paths(prior, self.latest_rest)
        weights = {name: float(found.weight_of(name)) for name in found.names}
        whole = blend.with_weights(dict.fromkeys(capped, 0.0) | weights)
        return replace(whole, offsets=found.offsets)

    def _fit_some_paths(self, prior: Blend, start: Blend | None = None) -> Blend:
        """Fit a blend of only the paths that `prior` names."""
        data = self._outputs_of(prior), self.targets, self.weights, self.constant
        return fit_blend(self.target, *data, prior, start)

    def _outputs_of(self, blend: Blend) -> Tensor:
        return self.paths[:, self.prior.marks(blend.names)]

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


def _copy(sources: list[Tensor], targets: list[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


def with_less_amplification(blend: Blend, share: float) -> Blend:
    """Bring weights that add up to more than 1 this `share` of the way back, on a log scale.

    They make up for networks that stopped early, whose outputs grow with further training.
    """
    return blend.scaled(max(1.0, blend.total_weight) ** -share)
