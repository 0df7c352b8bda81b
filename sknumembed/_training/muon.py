"""Muon (Jordan et al. 2024) for the hidden layers of all members at once.

`torch.optim.Muon` takes single matrices only, and works in bfloat16, which most CPUs lack.
"""

from torch import Tensor
from torch.nn import functional

from sknumembed import _limits
from sknumembed._training import recipe

# Jordan et al.'s polynomial a s + b s^3 + c s^5, which drives singular values towards 1.
_A, _B, _C = 3.4445, -4.7750, 2.0315
# Units are orthogonalised in blocks of at most this many, so the cost is linear in the weights.
_MAX_BLOCK = 64
# The fading momentum of idle units would reach subnormal numbers, which slow products down.
_NEGLIGIBLE = 1e-7


def muon_step(weight: Tensor, gradient: Tensor, momentum: Tensor, rate: float, beta: float) -> None:
    """Step along the orthogonalised momentum.

    A gradient is dominated by a few directions. Giving the others an equal say takes a small
    network further in fewer steps.
    """
    momentum.lerp_(gradient, 1 - beta)
    n_members = max(1, _limits.MUON_VALUES // weight.shape[1:].numel())
    for start in range(0, len(weight), n_members):
        members = slice(start, start + n_members)
        ahead = gradient[members].lerp(momentum[members], beta)
        weight[members].sub_(orthogonalize(ahead), alpha=rate * recipe.MUON_STEP)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Even out the singular values of (members, units, inputs), leaving entries of about 1."""
    n_members, n_units, n_inputs = matrices.shape
    n_blocks = -(-n_units // _MAX_BLOCK)
    if spare := -n_units % n_blocks:
        matrices = functional.pad(matrices, (0, 0, 0, spare))
    x = matrices.reshape(n_members * n_blocks, -1, n_inputs)
    is_tall = x.shape[1] > n_inputs
    x = x.mT if is_tall else x
    x = functional.hardshrink(x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12), _NEGLIGIBLE)
    for _ in range(recipe.MUON_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=_B, alpha=_C), x, beta=_A)
    x *= x.shape[2] ** 0.5
    return (x.mT if is_tall else x).reshape(n_members, -1, n_inputs)[:, :n_units]
