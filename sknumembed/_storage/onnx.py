"""Export a fitted estimator as an ONNX graph. `docs/serving.md` describes its inputs."""

import copy
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sknumembed import _files
from sknumembed._files import write_atomically
from sknumembed._paths.linear.terms import Bag
from sknumembed._storage.onnx_operators import (
    OPSET,
    TRANSLATIONS,
    use_onnx_lstms,
)
from sknumembed._tables.baseline import required_ranges
from sknumembed._tables.model import TableModel
from sknumembed._targets.base import Target
from sknumembed._targets.classes import Labels
from sknumembed._text.model import SequenceModel
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._scaling import MAX_DISTANCE
from sknumembed.layers._numeric import find_bins

_IR_VERSION = 8  # the opset's own IR version, so that older runtimes load the file

# For each input of a graph: an example, and the axes whose size may vary. Those sizes are above 1
# and differ from each other, so that tracing takes none of them for a constant.
_Inputs = dict[str, tuple[Tensor, list[int]]]


def write_onnx(model: Any, path: str | os.PathLike[str]) -> None:
    from onnx import numpy_helper

    graph: _SequenceGraph | _TableGraph
    if isinstance(model.model_, SequenceModel):
        graph = _SequenceGraph(model.model_, model.target_)
    else:
        graph = _TableGraph(model.model_, model.target_)
    inputs = {name: example for name, (example, _) in graph.inputs.items()}
    shapes = {
        name: dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)
        for name, (_, free_axes) in graph.inputs.items()
    }
    with _quiet_exporter(), torch.no_grad():
        program = torch.onnx.export(
            graph.eval(),
            kwargs=inputs,
            dynamic_shapes=shapes,
            input_names=list(inputs),
            output_names=["probabilities" if hasattr(model, "classes_") else "predictions"],
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(_metadata(model), sha256=_files.BLANK_CHECKSUM)
    proto = program.model_proto
    proto.ir_version, body = _IR_VERSION, proto.graph
    if isinstance(graph, _TableGraph) and "columns" in inputs:
        # An initializer with the name of an input is its default.
        every_column = np.arange(graph.n_columns, dtype=np.int64)[None]
        body.initializer.append(numpy_helper.from_array(every_column, "columns"))
    # Nodes' metadata is newer than the file's IR version, and holds stack traces with local paths.
    for part in body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer:
        part.ClearField("metadata_props")
    write_atomically(path, _files.sealed(proto.SerializeToString(), _files.IN_ONNX))


def _metadata(model: Any) -> dict[str, str]:
    values = {"encoder": model.encoder_.to_dict()}
    if baseline := getattr(model.model_, "baseline", None):
        values["ranges"] = required_ranges(model.model_.roles, baseline.link, to_predict=True)
    if hasattr(model, "classes_"):
        classes, target = model.classes_, model.target_
        values["classes"] = classes.astype(str) if classes.dtype.kind in "SMm" else classes
        values["labels"] = {
            "classes_dtype": "O" if classes.dtype.kind == "T" else classes.dtype.str,
            "is_multilabel": isinstance(target, Labels),
            "dtype": getattr(target, "dtype", None),
        }
    return {key: json.dumps(value, default=np.ndarray.tolist) for key, value in values.items()}


class _TableGraph(nn.Module):
    """`Scaler.transform`, the network, and the output's units."""

    def __init__(self, model: TableModel, target: Target) -> None:
        super().__init__()
        self.network = copy.deepcopy(model.network)
        self.scaler = {name: torch.tensor(a) for name, a in vars(model.scaler).items()}
        self.target, self.selection, self.baseline = target, model.selection, model.baseline
        self.n_columns = model.encoder.n_served_features
        self.n_texts = len(model.encoder.texts + model.encoder.sequence_texts())
        kept, roles = self.selection.kept or range(self.n_columns), model.roles
        self.baseline_columns = [c if c is None else kept.index(c) for c in roles.baseline_columns]
        self.series = {kept.index(i): c for i, c in model.encoder.numbered_series().items()}
        self.ids = model.encoder.ids
        use_onnx_lstms(self.network)

        is_wide = self.selection.is_wide
        n_values = 5 if is_wide else self.n_columns
        X = torch.zeros(3, n_values + 14 * bool(self.n_texts), dtype=torch.float64)
        self.inputs: _Inputs = {"X": (X, [0, 1] if is_wide or self.n_texts else [0])}
        if is_wide:
            self.inputs["columns"] = torch.zeros(2, n_values, dtype=torch.int64), [0, 1]

    def _split(self, X: Tensor, columns: Tensor | None) -> tuple[Tensor, list[Bag]]:
        """Return the kept columns and the bags. No later step sees that the width of `X` varies."""
        n_values, bags = self.n_columns if columns is None else columns.shape[1], []
        if self.n_texts:
            # The size of a slice would depend on the width of X, and torch's solver fails on the
            # expressions that grow from it. The size of a selection is that of its index.
            places = torch.arange(n_values, X.shape[1] - 1, 2)
            ids, weights = X.index_select(1, places).long(), X.index_select(1, places + 1).float()
            for text in range(self.n_texts):
                is_own = ids % self.n_texts == text
                bags.append(Bag(ids // self.n_texts * is_own, None, weights * is_own))
            X = X.index_select(1, torch.arange(n_values))
        if columns is None:
            return X, bags
        # `columns` has a row for each row of X, or one for all.
        columns = columns.index_select(0, torch.arange(X.shape[0]).clamp(max=columns.shape[0] - 1))
        kept, weights = self.selection.read_cells_in_graph(columns, X)
        return kept, [*bags, Bag(columns, None, weights)]

    def forward(self, X: Tensor, columns: Tensor | None = None) -> Tensor:
        scaler = self.scaler
        X, bags = self._split(X, columns)
        for place, series in self.series.items():
            codes = _codes_of_numbers(X[:, place], series)[:, None]
            X = torch.cat([X[:, :place], codes, X[:, place + 1 :]], dim=1)
        X = torch.cat(
            [X, *(_codes_of_numbers(X[:, own.column], own)[:, None] for own in self.ids)], 1
        )
        first = torch.zeros_like(X[:, :1])
        if self.baseline:
            inputs = [first if c is None else X[:, c : c + 1] for c in self.baseline_columns]
            first = torch.cat(inputs, dim=1)
        X = self.selection.apply_in_graph(X)
        distance = ((X - scaler["center"]) / scaler["spread"]).clamp(-MAX_DISTANCE, MAX_DISTANCE)
        scaled = distance.float().asinh() * scaler["gain"].float() + scaler["offset"].float()
        is_raw = X.isnan() | ~scaler["scaled"]  # a runtime's Clip need not keep NaN
        outputs = self.network(torch.where(is_raw, X.float(), scaled), bags)
        outputs = self.baseline.complete(outputs, first) if self.baseline else outputs
        return self.target.inverse_link(outputs)


def _codes_of_numbers(numbers: Tensor, levels: Categories) -> Tensor:
    """Look up each row's series or id by its whole number, as the encoder does."""
    known, codes = map(numbers.new_tensor, levels.sorted_numbers)
    edges = numbers.new_tensor([*levels.sorted_numbers[0], np.inf]) - 0.5
    place = find_bins(edges[None], numbers[None])[0]
    others = torch.where(numbers.isnan(), levels.missing_code, levels.unknown_code).double()
    return torch.where(known[place] == numbers, codes[place], others)


class _SequenceGraph(nn.Module):
    """The network, and the output's units."""

    def __init__(self, model: SequenceModel, target: Target) -> None:
        super().__init__()
        self.network = copy.deepcopy(model.network)
        self.target = target
        use_onnx_lstms(self.network)

        self.inputs: _Inputs = {"token_ids": (torch.ones(3, 5, dtype=torch.int64), [0, 1])}
        if model.encoder.ngrams is not None:
            self.inputs["ngram_ids"] = torch.zeros(3, 7, dtype=torch.int64), [0, 1]
            self.inputs["ngram_weights"] = torch.zeros(3, 7, dtype=torch.float32), [0, 1]
        if size := self.network.config.vector_size:
            self.inputs["vectors"] = torch.zeros(3, size, dtype=torch.float32), [0]

    def forward(
        self,
        token_ids: Tensor,
        ngram_ids: Tensor | None = None,
        ngram_weights: Tensor | None = None,
        vectors: Tensor | None = None,
    ) -> Tensor:
        bags = (
            []
            if ngram_ids is None or ngram_weights is None
            else [Bag(ngram_ids, None, ngram_weights)]
        )
        return self.target.inverse_link(self.network(token_ids, vectors, bags))


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide the exporter's notes on its own internals, which no caller can act on."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        logger.setLevel(level)
