"""The kernel embedding: a row, described by how near it is to each of some landmarks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from sknumembed.layers._common import check_columns, check_positive

# Added to each squared distance. The root has no gradient at 0, and magnifies rounding near it.
_SOFTENING = 1e-3


class KernelEmbedding(nn.Module):
    """Give each row its similarities to landmarks, under a learnt scale for each column.

    Maps ``(*, n_features)`` to ``(*, n_landmarks)``. With ``d`` the distance from a row to a
    landmark after scaling the columns, their similarity is ``(1 + smoothness * d) * exp(-d)``.
    A linear layer on top gives the mean of a Gaussian process. NaN gives NaN.

    Parameters
    ----------
    n_features : int
        Number of columns.
    n_landmarks : int
        Number of landmarks.
    generator : torch.Generator, optional
        Source of the initial landmarks; torch's global one by default.
    dtype : torch.dtype, optional
        Type of the weights. The result has the type of the input.

    Attributes
    ----------
    landmarks : Parameter of shape (n_landmarks, n_features)
        In the units of the input. Drawn from N(0, 1); rows of your data are a better start.
    log_scales : Parameter of shape (n_features,)
        The logarithm of each column's factor. They start at ``n_features ** -0.5``, which suits
        standardised columns.
    smoothness : Parameter of shape ()
        Its sigmoid lies between the exponential kernel, 0, and Matérn's 3/2, 1. It starts halfway.

    Examples
    --------
    >>> import torch
    >>> layer = KernelEmbedding(n_features=4, n_landmarks=3)
    >>> similarities = layer(layer.landmarks)
    >>> similarities.shape, similarities.argmax(1).tolist()
    (torch.Size([3, 3]), [0, 1, 2])
    """

    def __init__(
        self,
        n_features: int,
        n_landmarks: int,
        *,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(n_features=n_features, n_landmarks=n_landmarks)
        self.n_features, self.n_landmarks = n_features, n_landmarks
        landmarks = torch.randn(n_landmarks, n_features, generator=generator, dtype=dtype)
        self.landmarks = nn.Parameter(landmarks)
        self.log_scales = nn.Parameter(landmarks.new_full([n_features], -math.log(n_features) / 2))
        self.smoothness = nn.Parameter(landmarks.new_zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        check_columns(x, self.n_features)
        x = x if x.is_floating_point() else x.to(self.landmarks.dtype)
        scales, smoothness = self.log_scales.exp().to(x.dtype), self.smoothness.sigmoid()
        return similarities(x * scales, self.landmarks.to(x.dtype) * scales, smoothness.to(x.dtype))

    def extra_repr(self) -> str:
        return f"{self.n_features}, {self.n_landmarks}"


def similarities(rows: Tensor, landmarks: Tensor, smoothness: Tensor) -> Tensor:
    """Compare `rows` (*, features) with `landmarks`, both already scaled."""
    squares = functional.linear(-2 * rows, landmarks, landmarks.square().sum(1) + _SOFTENING)
    distances = squares.add_(rows.square().sum(-1, keepdim=True)).clamp_(min=_SOFTENING).sqrt_()
    decays = distances.neg().exp_()
    return decays.addcmul(decays * smoothness, distances)


def weighted_similarities(layer: KernelEmbedding, x: Tensor, weights: Tensor, block: int) -> Tensor:
    """Return `layer(x) @ weights` without gradients, from `block` rows' similarities at a time.

    This takes half as long, as it makes fewer passes over them. Distances are in units of log 2,
    since `exp2` and `rsqrt` are much quicker than `exp` and `sqrt` on some processors.
    """
    scales = layer.log_scales.exp().to(x.dtype) / math.log(2)
    rows, landmarks, softening = x * scales, layer.landmarks * scales, _SOFTENING / math.log(2) ** 2
    lengths = torch.linalg.vecdot(landmarks, landmarks).add_(softening)
    slopes = weights * (layer.smoothness.sigmoid().to(x.dtype) * -math.log(2))
    sums, zero = [], x.new_zeros(())
    for part in rows.split(block):
        squares = torch.addmm(lengths, part, landmarks.T, alpha=-2)
        squares.add_(torch.linalg.vecdot(part, part)[:, None]).clamp_(min=softening)
        exponents = torch.addcmul(zero, squares, roots := squares.rsqrt(), value=-1, out=squares)
        decays = torch.exp2(exponents, out=roots)
        sums.append((decays @ weights).addmm_(exponents.mul_(decays), slopes))
    return torch.cat(sums)
