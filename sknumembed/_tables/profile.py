"""What the training rows show of each feature."""

import numpy as np

from sknumembed._paths.base import Profile
from sknumembed._tables import recipe
from sknumembed._tables.features import FeatureSelection
from sknumembed._tables.roles import Roles
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._scaling import Scaler, bin_edges, dense_columns, sample_values
from sknumembed.encoding._table import EncodedTable


def coded_features(encoder: TableEncoder, selection: FeatureSelection) -> np.ndarray:
    """Mark the features that hold codes, not numbers."""
    return np.array(
        [
            part == "id"
            or (
                not part
                and isinstance(encoder.columns[column], Categories)
                and column not in selection.ranked_columns
            )
            for column, part in selection.owners(encoder)
        ]
    )


def profile_features(
    encoded: EncodedTable,
    rows: np.ndarray,
    encoder: TableEncoder,
    selection: FeatureSelection,
    roles: Roles,
    scaler: Scaler,
    n_bins: int,
) -> Profile:
    """Look at `rows` of the selected features, and fit `scaler` to them."""
    owners, is_coded = selection.owners(encoder), coded_features(encoder, selection)
    edges, with_missing, categories = {}, [], {}
    counts = np.zeros(encoder.n_codes, np.int64)
    own: dict[int | None, int] = {
        column: feature for feature, (column, part) in enumerate(owners) if not part
    }
    hidden = {own.get(roles.offset)}
    hidden |= {f for f, (column, part) in enumerate(owners) if part and column in roles.constrained}
    gaps = {f"gap{column}" for column in roles.constrained}
    hidden |= {feature for feature, (_, part) in enumerate(owners) if part in gaps}
    vectors: dict[int, list[int]] = {}
    for feature, values in enumerate(dense_columns(encoded.matrix)):
        column, part = encoder.columns[owners[feature][0]], owners[feature][1]
        if part.startswith("dim"):
            vectors.setdefault(owners[feature][0], []).append(feature)
        elif not is_coded[feature]:
            # A feature without values stays 0, which hides it from the ensemble.
            sample = sample_values(values, rows[:0] if feature in hidden else rows)
            scaler.learn(feature, sample, recipe.SOFT_RANGE)
            edges[feature] = bin_edges(scaler.transform(sample[:, None], [feature])[:, 0], n_bins)
            if not part and np.isnan(values).any():  # a date's parts are missing when it is
                with_missing.append(feature)
        elif isinstance(column, Categories):
            categories[feature] = column
            counts += np.bincount(values[rows].astype(np.int64), minlength=len(counts))
    id_sizes = dict(
        enumerate(map(len, selection.id_values), len(owners) - len(selection.id_values))
    )
    return Profile(
        n_features=len(owners),
        edges=edges,
        scaled=np.flatnonzero(scaler.scaled).tolist(),
        signs={own[column]: sign for column, sign in roles.constrained.items()},
        time=own.get(roles.time),
        with_missing=with_missing,
        categories=categories,
        level_sizes={f: len(c.codes) for f, c in categories.items() if c.kind == "categorical"}
        | id_sizes,
        level_counts=counts,
        first_code=-sum(id_sizes.values()) - len(id_sizes),
        bag_sizes=[bag.shape[1] for bag in encoded.bags],
        bag_features=[
            -1 if c < 0 else owners.index((c, "")) for c in selection.bag_owners(encoder)
        ],
        vocab_sizes=dict(
            enumerate((t.vocab_size for t in encoder.sequence_texts()), len(encoder.texts))
        ),
        ngram_bags=[bag for bag, text in enumerate(encoder.texts) if text.reader.ngrams],
        vectors=list(vectors.values()),
    )
