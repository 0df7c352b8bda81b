"""A fitted model of a table: how its columns are read, and the ensemble that they feed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.model import Model
from sknumembed._paths.linear.recipe import LEVEL_SIZE
from sknumembed._paths.linear.terms import Bag, Levels, Linear
from sknumembed._paths.network.blocks import ShrunkCodes
from sknumembed._tables.baseline import Baseline, baseline_inputs
from sknumembed._tables.batches import prediction_blocks
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._tables.features import FeatureSelection
from sknumembed._tables.roles import Roles
from sknumembed._tables.summary import Summary
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Table
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._scaling import Scaler


@dataclass(frozen=True, eq=False)
class Columns:
    """How the user's columns are read, and which of them give a baseline."""

    encoder: TableEncoder
    roles: Roles
    baseline: Baseline | None

    def baseline_inputs(self, data: Table, to_predict: bool = False) -> Tensor:
        link = self.baseline.link if self.baseline else "identity"
        return baseline_inputs(data, self.encoder, self.roles, link, to_predict)

    def baseline_of(self, data: Table) -> np.ndarray | None:
        if not self.baseline:
            return None
        return self.baseline.first_prediction(self.baseline_inputs(data)).numpy()

    def scales_of(self, data: Table) -> np.ndarray | None:
        if not self.baseline or not self.baseline.has_scales:
            return None
        return self.baseline.scales_of(self.baseline_inputs(data)).numpy()


@dataclass(frozen=True, eq=False)
class TablePredictor(Columns, Model[Table]):
    """A row passes through the encoder, the selection, the scaler and the network."""

    selection: FeatureSelection
    scaler: Scaler
    network: TableEnsemble
    level_counts: np.ndarray  # the training rows of each code

    def wrap(self, X: Any) -> Table:
        return self.encoder.checked(Table.read(X))

    def encode(self, table: Table) -> EncodedTable:
        """Return the features, not yet scaled, and the bags."""
        return self.selection.apply(self.encoder.encode(table))

    def features(self) -> list[Feature]:
        """Describe each column of the matrix that `encode` returns."""
        return self.selection.features(self.encoder)

    def embedding_layout(self) -> list[tuple[int, str, int]]:
        """List the column, the name and the place in `TableEnsemble.embed` of each embedding."""
        bag_owners = [*self.selection.bag_owners(self.encoder), -1]
        derived = self.network.config.derived_features()
        owners = [(feature.column, feature.label) for feature in self.features()]
        owners += [(bag_owners[bag], name) for bag, name in derived]
        entries = []
        inputs, n_outputs = self.network.networks[0].inputs, self.network.n_outputs
        scores = [
            (c.feature, f"effect{i}") for c in self._level_outputs() for i in range(n_outputs)
        ]
        for place, (feature, part) in enumerate(inputs + scores):
            column, name = owners[feature]
            is_of_date = bool(name and part)  # such parts follow all that the column itself gives
            entries.append((column, is_of_date * feature, place, f"{name}_{part}".strip("_")))
        return [(column, name, place) for column, _, place, name in sorted(entries) if column >= 0]

    def chunks(self, data: Table) -> Iterator[Table]:
        # A text cell brings about as many values as a hundred others.
        n_cells = data.n_columns if not data.is_sparse else 1 + data.data.nnz // data.n_rows
        n_cells += sum(
            feature.role is Role.DIMENSION for feature in self.encoder.features[data.n_columns :]
        )
        return data.chunks(
            max(256, _limits.CHUNK_CELLS // (n_cells + 100 * len(self.encoder.texts)))
        )

    def ensemble_outputs(self, chunk: Table) -> np.ndarray:
        blocks = prediction_blocks(self.encode(chunk), self.scaler, self.network)
        return np.concatenate([self.network(x, bags)[:n].numpy() for n, x, bags in blocks])

    def outputs(self, chunk: Table) -> np.ndarray:
        outputs = self.ensemble_outputs(chunk)
        if not self.baseline:
            return outputs
        inputs = self.baseline_inputs(chunk, to_predict=True)
        return self.baseline.complete(torch.from_numpy(outputs), inputs).numpy()

    def embeddings(self, chunk: Table) -> np.ndarray:
        cells = self.encoder.encode_cells(chunk := self.encoder.align(chunk))
        hashes = self.encoder.hash_inputs(chunk, cells)
        encoded = self.encoder.complete(chunk, cells)
        places, parts = [place for _, _, place in self.embedding_layout()], []
        many = [(column, column.slopes()) for column in self._level_outputs()]
        for n, x, bags in prediction_blocks(
            self.selection.apply(encoded), self.scaler, self.network
        ):
            own, hashes = torch.from_numpy(np.resize(hashes[:n], len(x))), hashes[n:]
            embedded = self.network.embed(x, bags, own)
            scores = [column.complete(embedded, x, own, slopes) for column, slopes in many]
            parts.append(torch.cat([embedded, *scores], dim=1)[:n, places].double().numpy())
        return np.concatenate(parts)

    def _level_outputs(self) -> list["LevelOutputs"]:
        codes = {f: own.codes for f, own in self.selection.categories(self.encoder).items()}
        return LevelOutputs.all_of(self.network, codes)

    def with_one_column(self, index: int, values: ArrayLike) -> EncodedTable:
        """Return features and bags for rows that have these encoded values, and else only zeros."""
        n_rows, n_columns = np.size(values), len(self.encoder.features)
        entries = np.asarray(values, float), np.full(n_rows, index), np.arange(n_rows + 1)
        bags = [sparse.csr_array((n_rows, text.bag_size), dtype="f") for text in self.encoder.texts]
        empty = Ragged.from_lengths(np.zeros(0, np.int32), [0] * n_rows)
        matrix, sequences = (
            sparse.csr_array(entries, (n_rows, n_columns)),
            self.encoder.sequence_texts(),
        )
        return self.selection.apply(EncodedTable(matrix, bags, [empty] * len(sequences)))


@dataclass(frozen=True, eq=False)
class TableModel(TablePredictor):
    """With the spread of the trained ensemble's inputs, from which explanations start."""

    summary: Summary

    @torch.no_grad()
    def mean_outputs(self, quantiles: np.ndarray) -> np.ndarray:
        """Run the ensemble on the `quantiles` of a summary, with empty bags, and take the mean."""
        bags = self.with_one_column(0, np.zeros(len(quantiles))).bags
        features = torch.tensor(quantiles[:, : self.network.n_features])
        return np.asarray(self.network(features, list(map(Bag.of_rows, bags))).mean(0))


@dataclass
class LevelOutputs:
    """Completes `TableEnsemble.embed` for one column of many levels.

    A level's vector knows the mean target of its few rows, so a next model would trust it too much
    on those rows. That part is taken out of the vector, and given instead as a score out of fold.
    """

    feature: int
    places: list[int]  # of its vector among the embedded inputs
    block: ShrunkCodes
    linear: Linear  # the sparse path
    term: Levels
    codes: list[int]

    @classmethod
    def all_of(cls, ensemble: TableEnsemble, codes: dict[int, list[int]]) -> list["LevelOutputs"]:
        """`codes` lists the codes of each categorical feature."""
        network = ensemble.networks[0]
        blocks = [block for block in network.blocks.values() if isinstance(block, ShrunkCodes)]
        found = []
        for block, feature in ((b, f) for b in blocks for f in b.features):
            linear = ensemble.linears.paths["sparse"]
            (term,) = (term for term in linear.terms if isinstance(term, Levels))
            places = [place for place, (own, _) in enumerate(network.inputs) if own == feature]
            found.append(cls(feature, places, block, linear, term, codes[feature]))
        return found

    def slopes(self) -> Tensor:
        """Regress the levels' vectors on their effects, (outputs, dimensions)."""
        codes = torch.tensor(self.codes)
        rows = self.block.code_rows[codes]
        vectors = self.block.look_up(rows[rows >= 0][None, None])[0, 0].double()
        effects = self._effects(codes[rows >= 0]).double()
        return (torch.linalg.pinv(effects - effects.mean(0), rtol=1e-3) @ vectors).float()

    def complete(
        self, embedded: Tensor, features: Tensor, hashes: Tensor, slopes: Tensor
    ) -> Tensor:
        """Take the effects out of the vectors in `embedded`, and return the scores."""
        codes = features[:, self.feature].long()
        has_vector = (self.block.code_rows[codes] >= 0)[:, None]
        embedded[:, self.places] -= ((self._effects(codes) * has_vector)[..., None] * slopes).sum(1)
        folds = self.linear.folds_of(hashes)
        return self.term.fold_weights[codes - self.term.first_code, folds] * LEVEL_SIZE

    def _effects(self, codes: Tensor) -> Tensor:
        return self.term.table.weight[codes - self.term.first_code]
