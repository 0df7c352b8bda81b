"""The later stages of a table's fit: solve its paths, and hand its rows to the networks."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from sknumembed._fit.blend import BlendFitter, with_less_amplification
from sknumembed._fit.mismatch import warn_of_other_scale
from sknumembed._fit.plan import Job
from sknumembed._fit.stages import Layout, Round, Solved, rows_to_train_on
from sknumembed._paths.base import PathInputs
from sknumembed._paths.linear.models import TermSums
from sknumembed._paths.linear.terms import Bag, total
from sknumembed._paths.network.blocks import Piecewise
from sknumembed._paths.network.configs import CodesConfig
from sknumembed._paths.network.step_scales import set_step_scales
from sknumembed._tables import recipe
from sknumembed._tables.batches import TableFeed, scaled_features
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._tables.model import TableModel, TablePredictor
from sknumembed._tables.summary import Summary, summarise
from sknumembed._training.batches import Task, stack_paths
from sknumembed._training.parameters import AutoParams
from sknumembed.encoding._containers import Table
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import Role
from sknumembed.encoding._scaling import dense_columns


@dataclass(frozen=True)
class TableLayout(Layout):
    """A new ensemble, or an earlier one that has grown."""

    model: TablePredictor
    inputs: PathInputs
    earlier_summary: Summary | None  # of the rows that these add to
    without: Callable[[TableEnsemble, Collection[str]], TableEnsemble]  # lays a new one out again

    def solve(self, job: Job[EncodedTable]) -> "SolvedTable":
        ensemble, inputs, is_new = self.model.network, self.inputs, job.plan.mode.is_new
        sums = ensemble.linears.solve(inputs, job)
        for linear in ensemble.linears:
            if linear.inputs and is_new:
                linear.center.copy_(linear.as_inputs(sums[linear.name]).mean(0))
        ensemble, sums, outputs = self._solve_feature_paths(ensemble, sums, job)
        with_scores, blend = (
            ensemble.with_derived(inputs.features, sums, None),
            ensemble.get_blend(),
        )
        for name, path in ensemble.solved_feature_paths().items():
            if not is_new and not path.is_frozen:
                blend = blend.with_share(name, job.next_share(path, blend.share_of(name)))

        sequences = [own.take(job.sample.order) for own in job.encoded.sequences]
        feed = TableFeed.of(ensemble, with_scores, outputs, sequences)
        if is_new:
            paths = ensemble.solved_feature_paths()
            shares = {name: path.first_share for name, path in paths.items()}
            blend = blend.with_weights(recipe.first_weights(ensemble.config, shares, job))
            _initialize_networks(ensemble, feed, job)
        elif all(weight.requires_grad for weight in ensemble.networks.parameters()):
            blend = with_less_amplification(blend, job.share_of_rows)
        ensemble.set_blend(blend)
        rows = replace(
            rows_to_train_on(feed, job), for_totals=self._for_totals(ensemble, sums, with_scores)
        )
        model = replace(self.model, network=ensemble)
        return SolvedTable(model, rows, inputs, sums, self.earlier_summary)

    def _solve_feature_paths(
        self, ensemble: TableEnsemble, sums: TermSums, job: Job
    ) -> tuple[TableEnsemble, TermSums, list[Tensor]]:
        """Return the ensemble with the paths that pay, their scores too, and all paths' outputs."""
        outputs, omitted = list(ensemble.linears.outputs(sums).values()), []
        for name in list(ensemble.config.paths):
            path = ensemble.solved_feature_paths()[name]
            features = ensemble.with_derived(self.inputs.features, sums, None)
            if parts := job.solve(path, PathInputs(features, self.inputs.bags, tuple(outputs))):
                sums = sums | {name: parts[: len(path.scored_features(path.config))]}
                outputs.append(total(parts))
            else:
                omitted.append(name)
                ensemble = self.without(ensemble, omitted)
        return ensemble, sums, outputs

    def _for_totals(self, ensemble: TableEnsemble, sums: TermSums, with_scores: Tensor) -> Tensor:
        """Return the solved paths' outputs on which the totals are matched.

        They are in-sample, except for the sparse path and a factorisation's scores, which learn
        their rows by heart.
        """
        features = self.inputs.features
        bags = list(map(Bag.of_rows, self.inputs.bags))
        dense = {own.name: own(features, bags) for own in ensemble.linears if own.solver == "dense"}
        outputs = ensemble.solved_outputs(sums | dense, with_scores)
        return stack_paths(outputs, len(features), ensemble.n_outputs)


def _initialize_networks(ensemble: TableEnsemble, feed: TableFeed, job: Job) -> None:
    for network, prepared in zip(ensemble.networks, feed.prepared, strict=True):
        network.linear_layers()[-1].bias.data.copy_(job.constant.unsqueeze(1))
        for block, own in zip(
            network.blocks.values(), prepared.split(network.sizes, 1), strict=True
        ):
            if isinstance(block, Piecewise):
                set_step_scales(block, own, job)


@dataclass(frozen=True)
class SolvedTable(Solved):
    """A table's model before its networks train, with the inputs that its summary needs."""

    model: TablePredictor
    inputs: PathInputs
    sums: TermSums  # out of fold
    earlier_summary: Summary | None

    def feed(self, data: Table, job: Job[EncodedTable]) -> TableFeed:
        model, ensemble, encoded = self.model, self.model.network, self.model.encode(data)
        sample = job.encoded.take(job.sample.order[:: 1 + len(job.targets) // 2000])
        train, columns = model.selection.apply(sample).matrix, model.encoder.columns
        triples = zip(
            model.features(), dense_columns(train), dense_columns(encoded.matrix), strict=True
        )
        numbers = (
            (f"column {columns[feature.column].name!r}", seen, given)
            for feature, seen, given in triples
            if feature.role is Role.NUMBER and feature.column not in model.selection.ranked_columns
        )
        warn_of_other_scale("X_val", numbers if model.roles.time is None else ())
        features = scaled_features(encoded.matrix, np.arange(data.n_rows), model.scaler)
        bags = list(map(Bag.of_rows, encoded.bags))
        sums = ensemble.linears(features, bags)
        with_scores = ensemble.with_derived(features, sums, None)
        solved = ensemble.solved_outputs(sums, with_scores)
        return TableFeed.of(ensemble, with_scores, solved, encoded.sequences)

    def rounds(self, job: Job, blend: BlendFitter | None) -> Iterator[Round]:
        size = job.plan.auto["batch_size"]
        n_steps = math.ceil(len(self.rows) / size)
        tasks = [Task(network, size, n_steps) for network in range(self.model.network.n_networks)]
        yield tasks, job.plan.auto["max_epochs"]

    def finish(self, job: Job) -> tuple[TableModel, AutoParams]:
        ensemble, is_wide = self.model.network, self.model.selection.is_wide
        ensemble.drop_unused_paths()
        rows = self.inputs, self.sums, job.sample.sources.take(job.sample.order)
        summary = summarise(ensemble, *rows, is_wide, self.earlier_summary)
        kernel = ensemble.config.paths.get("kernel")
        used = {"n_landmarks": kernel.n_landmarks if kernel else 0}
        if isinstance(many := ensemble.config.networks[0].blocks.get("many_codes"), CodesConfig):
            used["embed_dim"] = many.embed_dim
        return TableModel(**vars(self.model), summary=summary), used
