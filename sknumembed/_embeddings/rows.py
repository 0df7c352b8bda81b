"""The columns of a table's `transform`.

A next model would trust a column too much if it had learnt its own row's target. So scores and
factorised vectors come from copies of their path that have not learnt the row. The networks have no
such copies, so the two outputs of theirs that memorise most are omitted: an LSTM's vector, and
the vector of a level among many.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sknumembed._embeddings.levels import factorisation_of, level_vectors
from sknumembed._fit.left_out import LeftOut
from sknumembed._paths.factors.path import LEFT_OUT_SCORES, LEFT_OUT_VECTORS, FactorPath
from sknumembed._paths.linear.recipe import LEVEL_SIZE
from sknumembed._paths.linear.terms import Bag, Levels
from sknumembed._paths.network.blocks import Block, Codes, Embedded, ShrunkCodes, Tokens
from sknumembed._tables.batches import prediction_blocks
from sknumembed._tables.model import TableModel
from sknumembed.encoding._containers import Table


class RowBlock(NamedTuple):
    """Encoded rows of `X`, padded with dummy rows to the size of a block."""

    features: Tensor
    bags: list[Bag]
    folds: Tensor  # for each row, which fold's copy of the sparse path scores it
    left_out: LeftOut


class Part(NamedTuple):
    """Some columns of `transform`."""

    names: list[tuple[int, str]]  # for each, the feature that it describes and the end of its name
    values: Callable[[RowBlock], Tensor]


class RowEmbedder:
    """Maps a chunk of a table to its embeddings. `names` has each one's column and name."""

    def __init__(self, model: TableModel) -> None:
        self.model, self.ensemble = model, model.network
        derived = self.ensemble.config.derived_features()
        self.blocks = list(self.ensemble.networks[0].blocks.values())
        self.owners = [(feature.column, feature.label) for feature in model.features()]
        columns = [column for column, _ in self.owners]
        columns += [*model.selection.bag_owners(model.encoder), -1]
        self.owners += [(columns[f.origin], f"{f.kind.value}{f.number}") for f in derived]
        self.parts = self.choose_parts()
        self.tables: dict[int, Tensor] = {}  # the vectors of each feature of few levels, by code

        entries = []
        for place, (feature, end) in enumerate(name for part in self.parts for name in part.names):
            column, label = self.owners[feature]
            is_further = bool(label and end)  # a date's parts follow all that the date itself gives
            entries.append((column, is_further * feature, place, f"{label}_{end}".strip("_")))
        entries = sorted(entry for entry in entries if entry[0] >= 0)
        self.places = [place for _, _, place, _ in entries]
        self.names = [(column, name) for column, _, _, name in entries]

    def __call__(self, chunk: Table, left_out: LeftOut) -> np.ndarray:
        model, encoder = self.model, self.model.encoder
        cells = encoder.encode_cells(chunk := encoder.align(chunk))
        hashes = encoder.hash_inputs(chunk, cells)
        encoded, start, results = model.selection.apply(encoder.complete(chunk, cells)), 0, []
        for n_rows, features, bags in prediction_blocks(encoded, model.scaler, self.ensemble):
            own = torch.from_numpy(np.resize(hashes[start : start + n_rows], len(features)))
            known, start = left_out.part(start, n_rows), start + n_rows
            block = RowBlock(features, bags, self.ensemble.linears.folds_of(own, known), known)
            values = torch.cat([part.values(block) for part in self.parts], dim=1)
            results.append(values[:n_rows, self.places].double().numpy())
        return np.concatenate(results)

    def choose_parts(self) -> list[Part]:
        parts, factored_columns = [], set()
        for block in (block for block in self.blocks if isinstance(block, Codes)):
            for feature in block.features:
                names = [(feature, part) for part in block.parts]
                if factors := factorisation_of(self.model, feature):
                    parts.append(Part(names, partial(_of_factors, factors, feature)))
                    factored_columns.add(column := self.owners[feature][0])
                    self.owners[feature] = column, ""
                elif not isinstance(block, ShrunkCodes):
                    parts.append(Part(names, partial(self._of_few_levels, feature)))
                parts += [self.rounded_effects(feature)] if isinstance(block, ShrunkCodes) else []

        def is_kept(block: Block, feature: int) -> bool:
            """A factorised column of numeric ids gives its ids' vectors, not its numbers'."""
            is_replaced = (
                isinstance(block, Embedded) and self.owners[feature][0] in factored_columns
            )
            return not (is_replaced or isinstance(block, Codes | Tokens))

        inputs = self.ensemble.networks[0].inputs
        marks = [is_kept(own, f) for own in self.blocks for f in own.features for _ in own.parts]
        kept = np.flatnonzero(marks).tolist()
        names = [inputs[place] for place in kept]
        return [Part(names, lambda rows: self.network_inputs(rows)[:, kept]), *parts]

    def effects(self, feature: int) -> Part:
        """Give each level's own weights in the sparse path, from the copy of the row's fold."""
        term = self.level_weights()

        def values(block: RowBlock) -> Tensor:
            codes = block.features[:, feature].long() - term.first_code
            return term.fold_weights[codes, block.folds] * LEVEL_SIZE

        return Part([(feature, f"effect{i}") for i in range(self.ensemble.n_outputs)], values)

    def rounded_effects(self, feature: int) -> Part:
        """Round the `effects` to steps as large as the spread between the folds' copies.

        An exact value would identify the level and the fold, and trees would learn those rows by
        heart. The spread is noise, so little is lost.
        """
        (names, exact), term = self.effects(feature), self.level_weights()
        codes = self.model.selection.categories(self.model.encoder)[feature].codes
        copies = term.fold_weights[torch.tensor(codes) - term.first_code] * LEVEL_SIZE
        step = copies.var(1).mean(0).sqrt().clamp(min=1e-6)
        return Part(names, lambda block: (exact(block) / step).round() * step)

    def level_weights(self) -> Levels:
        terms = self.ensemble.linears.paths["sparse"].terms
        return next(term for term in terms if isinstance(term, Levels))

    def network_inputs(self, block: RowBlock, reads_sequences: bool = False) -> Tensor:
        """Return the inputs of the first member's backbone, with their scores out of fold."""
        sums = self.ensemble.linears.out_of_fold(block.features, block.bags, block.folds)
        for name, path in self.ensemble.solved_feature_paths().items():
            if scores := path.scores(block.features):
                own = block.left_out.fill(LEFT_OUT_SCORES, torch.stack(scores, dim=1))
                sums[name] = list(own.unbind(1))
        return self.ensemble.embed(block.features, block.bags if reads_sequences else None, sums)

    def _of_few_levels(self, feature: int, block: RowBlock) -> Tensor:
        if feature not in self.tables:
            kept = self.model.selection.kept
            place = feature if kept is None else kept[feature]
            column = self.model.encoder.categories[place]
            codes = [column.unknown_code, *column.codes]
            vectors = torch.from_numpy(level_vectors(self.model, place, codes))
            self.tables[feature] = vectors.new_zeros(max(codes) + 1, vectors.shape[1])
            self.tables[feature][codes] = vectors
        return self.tables[feature][block.features[:, feature].long()]


def _of_factors(factors: FactorPath, feature: int, block: RowBlock) -> Tensor:
    vectors = block.left_out.fill(LEFT_OUT_VECTORS, factors.vectors[factors.codes(block.features)])
    return vectors[:, factors.config.factored.index(feature)]
