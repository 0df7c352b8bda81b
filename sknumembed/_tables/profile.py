"""Describe a table's features to the paths, and fit the scaler to them."""

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.plan import Job
from sknumembed._fit.rows import Sample
from sknumembed._paths.base import Profile
from sknumembed._tables import recipe
from sknumembed._tables.features import FeatureSelection, main_places
from sknumembed._tables.roles import Roles
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._blurring import blurred_sample
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import CATEGORIES, CODES, Role
from sknumembed.encoding._scaling import Scaler, bin_edges, dense_columns, thinned


def profile_features(
    encoded: EncodedTable,
    training: Sample,
    encoder: TableEncoder,
    selection: FeatureSelection,
    roles: Roles,
    scaler: Scaler,
    n_bins: int,
) -> Profile:
    """Look at the training rows of the selected features, and fit `scaler` to them."""
    rows, sources = training.order, training.sources.take(training.order)
    features, levels = selection.features(encoder), selection.categories(encoder)
    edges, with_missing, categories = {}, [], {}
    counts = np.zeros(encoder.n_codes, np.int64)
    own, constrained = main_places(features), roles.constrained
    # A date's parts and gaps could undo a constraint on the date itself.
    hidden = {own.get(roles.offset)} | {
        place
        for place, feature in enumerate(features)
        if (feature.column in constrained and place != own[feature.column])
        or (feature.role is Role.GAP and feature.index in constrained)
    }
    vectors: dict[int, list[int]] = {}
    for feature, values in enumerate(dense_columns(encoded.matrix)):
        column, role = features[feature].column, features[feature].role
        if role is Role.DIMENSION:
            vectors.setdefault(column, []).append(feature)
        elif role not in CODES:
            # A feature without values stays 0, which hides it from the ensemble.
            shown = values[rows[:0] if feature in hidden else rows].astype(np.float64)
            sample = thinned(blurred_sample(shown, sources, feature))
            scaler.learn(feature, sample, recipe.SOFT_RANGE)
            edges[feature] = bin_edges(scaler.transform(sample[:, None], [feature])[:, 0], n_bins)
            # A date's parts and gaps are missing exactly when a date is, so they need no flag.
            if role not in (Role.CALENDAR, Role.GAP) and np.isnan(values).any():
                with_missing.append(feature)
        elif role in CATEGORIES:
            categories[feature] = levels[feature]
            counts += np.bincount(values[rows].astype(np.int64), minlength=len(counts))
    id_sizes = dict(
        enumerate(map(len, selection.id_values), len(features) - len(selection.id_values))
    )
    return Profile(
        n_features=len(features),
        edges=edges,
        ranges={},
        scaled=np.flatnonzero(scaler.scaled).tolist(),
        signs={own[column]: sign for column, sign in roles.constrained.items()},
        time=own.get(roles.time),
        with_missing=with_missing,
        categories=categories,
        level_sizes={
            f: len(c.codes) for f, c in categories.items() if features[f].role is Role.LEVEL
        }
        | id_sizes,
        level_counts=counts,
        first_code=-sum(id_sizes.values()) - len(id_sizes),
        bag_sizes=[bag.shape[1] for bag in encoded.bags],
        bag_features=[-1 if c < 0 else own[c] for c in selection.bag_owners(encoder)],
        vocab_sizes=dict(
            enumerate((t.vocab_size for t in encoder.sequence_texts()), len(encoder.texts))
        ),
        ngram_bags=[bag for bag, text in enumerate(encoder.texts) if text.reader.ngrams],
        vectors=list(vectors.values()),
    )


def measure_relevance(features: Tensor, edges: dict[int, np.ndarray], job: Job) -> dict[int, float]:
    """Tell for each number how much more of the target its bins explain than chance would."""
    rows = slice(None, None, 1 + features.numel() // _limits.SAMPLE_VALUES)
    targets = torch.from_numpy(job.targets[rows])
    errors = job.target.excess(job.constant.float().expand(len(targets), -1), targets)[0]
    errors -= errors.mean(0)
    variance, relevance = float(errors.square().sum(1).mean()), {}
    for feature, own in edges.items():
        bins = torch.from_numpy(own.searchsorted(features[rows, feature].numpy()))
        counts = bins.bincount()
        sums = errors.new_zeros(len(counts), errors.shape[1]).index_add_(0, bins, errors)
        explained = float((sums.square().sum(1) / counts.clamp(min=1)).sum())
        relevance[feature] = explained - variance * int(counts.count_nonzero())
    return relevance
