"""Export a fitted estimator as an ONNX graph. `docs/serving.md` describes its inputs."""

import copy
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sknumembed._estimators.base import EmbedEstimator
from sknumembed._files import write_atomically
from sknumembed._linear.terms import Bag
from sknumembed._storage.state import check_own_estimator
from sknumembed._tables.baseline import required_ranges
from sknumembed._tables.model import TableModel
from sknumembed._targets.base import Target
from sknumembed._targets.labels import Labels
from sknumembed._text.network import SequenceEnsemble
from sknumembed._text.recurrent import PooledLSTM
from sknumembed._training.device import on_cpu
from sknumembed.encoding._scaling import MAX_DISTANCE

_OPSET, _IR_VERSION = 18, 8  # the opset's own IR version, so that older runtimes load the file


def export_onnx(estimator: EmbedEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as one ONNX file, with its scaling and its whole ensemble.

    `load_onnx` opens the file and predicts from raw input, without torch. For other runtimes, the
    file's metadata holds any ``classes`` and the ``encoder`` as JSON, and the manual's page on
    serving describes the graph's inputs.

    Needs the ``onnx`` extra.

    Parameters
    ----------
    estimator : estimator of this package
        A fitted estimator.
    path : path
        Where to write the file.

    Examples
    --------
    >>> import tempfile
    >>> from sknumembed import NumericEmbedClassifier, load_onnx
    >>> clf = NumericEmbedClassifier(random_state=0).fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export_onnx(clf, f"{folder}/model.onnx")
    ...     load_onnx(f"{folder}/model.onnx").predict([[1.0]]).tolist()
    ['yes']
    """
    check_own_estimator(estimator)
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ImportError("export_onnx needs the onnx extra: pip install onnx onnxscript")
    with on_cpu():
        _export(estimator, path)


def _export(model: Any, path: str | os.PathLike[str]) -> None:
    # The example sizes are above 1 and all different, so that none is taken for a constant.
    rows = torch.export.Dim.DYNAMIC
    graph: nn.Module
    if isinstance(model.module_, SequenceEnsemble):
        graph = _SequenceGraph(model.module_, model.target_)
        inputs = {"token_ids": torch.ones(3, 5, dtype=torch.int64)}
        if model.encoder_.ngrams is not None:
            inputs["ngram_ids"] = torch.zeros(3, 7, dtype=torch.int64)
            inputs["ngram_weights"] = torch.zeros(3, 7, dtype=torch.float32)
        shapes = dict.fromkeys(inputs, {0: rows, 1: rows})  # noqa: RUF024
        if size := model.module_.spec["vector_size"]:
            inputs["vectors"], shapes["vectors"] = (
                torch.zeros(3, size, dtype=torch.float32),
                {0: rows},
            )
    else:
        graph = _TableGraph(model.model_, model.target_)
        has_text = bool(model.encoder_.texts)
        width = len(model.encoder_.sources()) + 14 * has_text
        inputs = {"X": torch.zeros(3, width, dtype=torch.float64)}
        shapes = {"X": {0: rows, 1: rows} if has_text else {0: rows}}
    with _quiet_exporter(), torch.no_grad():
        program = torch.onnx.export(
            graph.eval(),
            kwargs=inputs,
            dynamic_shapes=shapes,
            input_names=list(inputs),
            output_names=["probabilities" if hasattr(model, "classes_") else "predictions"],
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(_metadata(model))
    proto = program.model_proto
    proto.ir_version = _IR_VERSION
    # Newer than that version, and full of stack traces with this machine's paths.
    body = proto.graph
    for part in body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer:
        part.ClearField("metadata_props")
    write_atomically(path, proto.SerializeToString())


def _metadata(model: Any) -> dict[str, str]:
    values = {"encoder": model.encoder_.to_dict()}
    if baseline := getattr(model.model_, "baseline", None):
        values["ranges"] = required_ranges(model.model_.roles, baseline.link)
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
        self.baseline_columns = model.roles.offset, model.roles.time
        self.n_columns = len(model.encoder.sources())
        self.n_texts = len(model.encoder.texts + model.encoder.sequence_texts())
        _use_onnx_lstms(self.network)

    def forward(self, X: Tensor) -> Tensor:
        scaler = self.scaler
        bags: list[Bag] = []
        if self.n_texts:
            ids, weights = X[:, self.n_columns :: 2].long(), X[:, self.n_columns + 1 :: 2].float()
            for text in range(self.n_texts):
                is_own = ids % self.n_texts == text
                bags.append(Bag(ids // self.n_texts * is_own, None, weights * is_own))
            X = X[:, : self.n_columns]
        first = torch.zeros_like(X[:, :1])
        if self.baseline:
            inputs = [first if c is None else X[:, c : c + 1] for c in self.baseline_columns]
            first = self.baseline.outputs(torch.cat(inputs, dim=1))
        X, cells = self.selection.apply_in_graph(X)
        if cells is not None:
            bags.append(Bag(torch.arange(self.n_columns).expand_as(cells), None, cells))
        distance = ((X - scaler["center"]) / scaler["spread"]).clamp(-MAX_DISTANCE, MAX_DISTANCE)
        scaled = distance.float().asinh() * scaler["gain"].float() + scaler["offset"].float()
        is_raw = X.isnan() | ~scaler["scaled"]  # a runtime's Clip need not keep NaN
        outputs = self.network(torch.where(is_raw, X.float(), scaled), bags)
        return self.target.inverse_link(outputs + first if self.baseline else outputs)


class _SequenceGraph(nn.Module):
    def __init__(self, network: SequenceEnsemble, target: Target) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        self.target = target
        _use_onnx_lstms(self.network)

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


def _use_onnx_lstms(network: nn.Module) -> None:
    for lstm in [module for module in network.modules() if isinstance(module, PooledLSTM)]:
        layers = [map(_OnnxLSTM, layer.children()) for layer in lstm.layers]
        lstm.layers = nn.ModuleList(map(nn.ModuleList, layers))


class _OnnxLSTM(nn.Module):
    """Stands for ONNX's LSTM operator: tracing `nn.LSTM` can silently fix the length."""

    def __init__(self, lstm: Any) -> None:
        super().__init__()
        # torch orders the gates input, forget, cell, output; ONNX input, output, forget, cell.
        self.w, self.r, *biases = (
            weight.detach().unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1).unsqueeze(0)
            for weight in lstm.all_weights[0]
        )
        self.b = torch.cat(biases, dim=1)
        self.hidden_size = lstm.hidden_size

    def forward(self, x: Tensor) -> tuple[Tensor]:
        states = torch.onnx.ops.symbolic(
            "LSTM",
            (x, self.w, self.r, self.b),
            {"hidden_size": self.hidden_size},
            dtype=x.dtype,
            shape=(x.shape[0], 1, x.shape[1], self.hidden_size),
            version=_OPSET,
        )
        return (states.squeeze(1),)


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
