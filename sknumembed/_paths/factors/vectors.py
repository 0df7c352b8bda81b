"""Turn what a factorisation knows of a column's levels into the vectors that users are given.

They are the principal components of each level's taste, its company and, faintly, its bias. A
taste is measured by its effect against the noise, so where ratings are mostly noise the company
leads, and where levels meet at random the taste does.
"""

import torch
from torch import Tensor
from torch.nn import functional

from sknumembed._paths.factors import recipe
from sknumembed._paths.factors.company import COMPANY
from sknumembed._paths.factors.meetings import Meetings


def describe(means: Tensor, traits: Tensor) -> Tensor:
    """Join the levels' entries (levels, outputs, entries) and their traits, for a projection."""
    return torch.cat([means.flatten(1), traits], dim=1)


def find_projections(
    meetings: Meetings, means: Tensor, traits: Tensor, precisions: Tensor
) -> Tensor:
    """Return for each column the map from `describe` to its vectors.

    `precisions` are those of a typical row, for each output. With neither a taste nor a company
    all maps are 0, since a bias alone is no vector.
    """
    described, size = describe(means, traits).double(), means.shape[2] - 1
    projections = described.new_zeros(len(meetings.sides), described.shape[1], size)
    if not (means[..., 1:].any() or traits[:, COMPANY].any()):
        return projections.float()
    counts = meetings.counts.double()
    spreads = [_variances(means[side.span].double(), counts[side.span]) for side in meetings.sides]
    for side, own, projection in zip(meetings.sides, spreads, projections, strict=True):
        sizes = recipe.TASTE_SIZE * (torch.stack(spreads).sum(0) - own).clamp(min=0).sqrt()
        sizes[:, 0] = recipe.BIAS_SIZE
        sizes = torch.cat(
            [(sizes * precisions.sqrt()[:, None]).flatten(), torch.ones_like(traits[0])]
        )
        constant = means[0].numel()  # the place of the trait that is always 1
        sizes[constant : constant + COMPANY.start] = 0

        reliability = counts[side.span] / (counts[side.span] + recipe.PRIOR_ROWS)
        centre = reliability @ described[side.span] / reliability.sum()
        centred = (described[side.span] - centre) * sizes
        strengths, axes = torch.linalg.eigh((centred.T * reliability) @ centred)
        axes = (axes * (strengths > 1e-10 * strengths[-1])).flip(1)[:, :size]
        projection.copy_(sizes[:, None] * axes)
        projection[constant] = -centre @ projection
    return projections.float()


def project(meetings: Meetings, described: Tensor, projections: Tensor) -> Tensor:
    """Return the vectors of all levels that meet, (levels, embed_dim)."""
    pairs = zip(meetings.sides, projections, strict=True)
    return torch.cat([described[side.span] @ projection for side, projection in pairs])


def aligned(means: Tensor, reference: Tensor, weights: Tensor) -> Tensor:
    """Rotate the vectors of another fit of the same levels onto the axes of the `reference`."""
    vectors, wanted = (own[..., 1:].transpose(0, 1) for own in (means, reference))
    left, _, right = torch.linalg.svd((vectors * weights[:, None]).mT @ wanted)
    return torch.cat([means[..., :1], (vectors @ left @ right).transpose(0, 1)], dim=2)


def widened(values: Tensor, width: int) -> Tensor:
    """Fill the last axis up with zeros."""
    return functional.pad(values, (0, width - values.shape[-1]))


def _variances(values: Tensor, weights: Tensor) -> Tensor:
    shares = weights / weights.sum()
    return torch.tensordot(shares, (values - torch.tensordot(shares, values, 1)).square(), 1)
