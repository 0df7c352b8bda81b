"""Training and validation loss by epoch."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sknumembed._estimators.explain import last_step
from sknumembed.plot._common import get_axes


class LossCurveDisplay:
    """Training and validation curves, and the epochs whose weights were kept.

    Parameters
    ----------
    train_loss : array-like of shape (n_epochs,)
        Training loss of each epoch.
    valid_loss : array-like of shape (n_epochs,), default=None
        BlendFitter loss of each epoch.
    best_epochs : array-like of int, default=()
        The epoch, counted from 1, that each network of the ensemble kept.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    lines_ : list of matplotlib Line2D
        The training curve, then the validation curve if there is one.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sknumembed import NumericEmbedClassifier
    >>> clf = NumericEmbedClassifier(random_state=0).fit(*load_iris(return_X_y=True))
    >>> [line.get_label() for line in LossCurveDisplay.from_estimator(clf).lines_]
    ['training', 'validation']
    """

    def __init__(
        self,
        *,
        train_loss: ArrayLike,
        valid_loss: ArrayLike | None = None,
        best_epochs: ArrayLike = (),
    ) -> None:
        self.train_loss = train_loss
        self.valid_loss = valid_loss
        self.best_epochs = best_epochs

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the curves of a fitted estimator or Pipeline, on `ax` or in a new figure."""
        estimator = last_step(estimator)
        losses = np.array([epoch.get("valid_loss", np.nan) for epoch in estimator.net_.history])
        return cls(
            train_loss=np.array(estimator.loss_curve_),
            valid_loss=None if np.isnan(losses).all() else losses,
            best_epochs=estimator.best_epochs_,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure."""
        self.ax_ = ax = get_axes(ax)
        self.figure_ = ax.figure
        self.lines_ = []
        for label, losses in ("training", self.train_loss), ("validation", self.valid_loss):
            if losses is not None:
                self.lines_ += ax.plot(1 + np.arange(np.size(losses)), losses, ".-", label=label)
        kept = np.unique(np.asarray(self.best_epochs))
        label = "epoch kept" if len(kept) == 1 else "epochs kept, by member"
        for number, epoch in enumerate(kept):
            ax.axvline(epoch, color="grey", linestyle=":", label=None if number else label)
        ax.set(xlabel="Epoch", ylabel="Loss")
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.legend()
        return self
