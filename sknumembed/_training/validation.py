"""The callback that calibrates and scores the network after each epoch, and keeps the best."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._targets.base import Target
from sknumembed._training import recipe
from sknumembed._training.batches import Batch, Rows
from sknumembed._training.callbacks import RunCallback
from sknumembed._training.net import EmbeddingNet, mixed

Score = Callable[[np.ndarray, np.ndarray], float]  # of rows and their raw outputs


@dataclass
class Evidence:
    """What the paths gave for the validation rows in the latest epoch."""

    target: Target
    paths: Tensor
    targets: Tensor
    weights: Tensor
    default_mix: Tensor

    def loss(self, chosen: slice) -> float:
        """Return the calibrated loss of some of the paths."""
        paths, default = self.paths[:, chosen], self.default_mix[chosen]
        mix = self.target.calibrate(paths, self.targets, self.weights, default, default)
        return self._mean_loss(mix.float() @ paths)

    def constant_loss(self) -> float:
        constant = self.target.start(self.targets.numpy(), self.weights.numpy())
        return self._mean_loss(constant.float().expand(len(self.targets), -1))

    def _mean_loss(self, outputs: Tensor) -> float:
        losses = self.target.loss(outputs, self.targets)
        return float(losses @ self.weights / self.weights.sum().clamp(min=1e-30))


class Validation(RunCallback):
    """Keeps each member's best weights, with the mix of the paths that suited them.

    The network is scored after calibration: one that merely grows overconfident is still
    improving. Members that share their rows are scored as one ensemble. Under a `score` of the
    user's, all members keep the same epoch. With `patience=None` nothing is restored.
    """

    first_kept = 1  # no earlier epoch is kept

    def __init__(self, rows: Rows, patience: int | None, score: Score | None, restores: bool):
        self.patience, self.score = patience, score
        self.restores = restores and patience is not None
        self.shape = 1 if rows.is_shared else len(rows.rows), len(rows)
        # A member with fewer rows than another has repeated some.
        sizes = np.array([len(np.unique(own)) for own in rows.rows[: self.shape[0]]])
        self.is_real = torch.from_numpy(np.arange(len(rows)) < sizes[:, None]).flatten()

    def on_train_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        network = net.module_
        self.mix = self.default_mix = torch.tensor(network.default_mix, dtype=torch.float64)
        self.best_scores = torch.full((network.n_members,), -math.inf, dtype=torch.float64)
        self.best_epochs = torch.zeros(network.n_members, dtype=torch.int64)
        self.best_weights = [view.clone() for view, _ in network.member_views()]
        self.results: list[Tensor] = []  # rows, targets, weights and `y_pred`: (members, rows, ...)

    def on_epoch_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        self.n_filled = 0

    def on_batch_end(self, net: EmbeddingNet, batch: Batch, training: bool, **step: Any) -> None:
        if training:
            return
        inputs, targets = batch
        block = torch.tensor(inputs.rows), targets, inputs.weights, *step["y_pred"]
        # Keeping the small blocks themselves would fragment the heap: 400 MB at a million rows.
        self.results = self.results or [
            part.new_empty((*self.shape, *part.shape[1:]), device="cpu") for part in block
        ]
        start, self.n_filled = self.n_filled, self.n_filled + len(targets) // self.shape[0]
        for whole, part in zip(self.results, block, strict=True):
            whole[:, start : self.n_filled] = part.unflatten(0, (self.shape[0], -1))

    def on_epoch_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        scores = self._calibrate_and_score(net).expand(len(self.best_scores))
        improved = (scores >= self.best_scores) | (len(net.history) <= self.first_kept)
        self.best_scores[improved], self.best_epochs[improved] = scores[improved], len(net.history)
        members = improved.nonzero().squeeze(1).to(net.device)
        for best, (now, axis) in zip(self.best_weights, net.module_.member_views(), strict=True):
            best.index_copy_(axis, members, now.index_select(axis, members))
        if self.patience and len(net.history) - self.best_epochs.max() >= self.patience:
            net.stop_after_epoch()

    def on_train_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        if self.restores:
            for best, (now, _) in zip(self.best_weights, net.module_.member_views(), strict=True):
                now.copy_(best)

    def _calibrate_and_score(self, net: EmbeddingNet) -> Tensor:
        """Fit one mix to all members' rows, and return the scores by which epochs are chosen."""
        rows, targets, weights, *y_pred = (whole.flatten(0, 1) for whole in self.results)
        paths, weights = y_pred[1], weights * self.is_real
        if not paths.sum().isfinite():
            raise net.diverged("the validation outputs are not finite")
        usable = weights * ~y_pred[2][:, 0] if len(y_pred) > 2 else weights
        self.mix = net.target.calibrate(paths, targets, usable, self.default_mix, self.mix)
        offsets = net.target.offsets(self.mix.float() @ paths, targets, usable).double()
        net.module_.mix.copy_(net.module_.ensemble_mix(self.mix) if self.shape[0] > 1 else self.mix)
        net.module_.offsets.copy_(offsets)

        size = 1 + _limits.VALIDATION_VALUES // paths[0].numel()
        blocks = zip(*(whole.split(size) for whole in (targets, *y_pred)), strict=True)
        losses = torch.cat(
            [net.target.loss(mixed(rest, self.mix, offsets), y) for y, *rest in blocks]
        )
        totals = weights.view(self.shape).sum(1).clamp(min=1e-30)
        losses = (losses * weights).view(self.shape).sum(1) / totals
        loss = losses.mean().item()
        net.record_loss("valid_loss", loss)
        self.evidence = Evidence(net.target, paths, targets, usable, self.default_mix)
        if self.score is None:
            net.history.record("valid_score", -loss)
            return -(losses + recipe.PEER_WEIGHT * loss)
        real = self.is_real.nonzero().squeeze(1)
        real = real[rows[real].argsort(stable=True)]
        net.module_.eval()
        score = float(
            self.score(rows[real].numpy(), mixed(y_pred, self.mix, offsets)[real].numpy())
        )
        net.history.record("valid_score", score)
        return torch.tensor(score, dtype=torch.float64).nan_to_num(-math.inf)
