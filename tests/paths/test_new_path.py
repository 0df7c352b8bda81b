"""A new path needs one file and one entry in `PATHS`. This file is such a path, and its test."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import assert_adds_up, assert_onnx_agrees, assert_survives_saving, table_reg

from sknumembed._paths import PATHS
from sknumembed._paths.base import SolvedFeaturePath
from sknumembed._targets.blend import ShareLimits


@dataclass
class ProductConfig:
    features: list[int]


class ProductPath(SolvedFeaturePath):
    """A multiple of the product of two numbers, fitted by least squares."""

    config_type, first_share = ProductConfig, 0.3

    def __init__(self, config, n_outputs, generator):
        super().__init__(config, n_outputs, generator)
        self.inputs, self.values_per_row = [(feature, "value") for feature in config.features], 2
        self.register_buffer("slope", torch.zeros(n_outputs, 1))

    @classmethod
    def configure(cls, params, profile, scores, job):
        return ProductConfig(profile.scaled[:2]) if len(profile.scaled) > 1 else None

    def prepare(self, features):
        return features[:, self.config.features].T

    def outputs(self, embedded):
        return self.slope * embedded[:, :1] * embedded[:, 1:]

    def fit(self, inputs, job):
        products = self.prepare(inputs.features).prod(0)[:, None]
        targets, folds = torch.from_numpy(job.targets), job.plan.split.folds

        def slope(rows):
            return torch.linalg.lstsq(products[rows], targets[rows]).solution

        out_of_fold = torch.zeros_like(targets)
        for fold in set(folds):
            out_of_fold[folds == fold] = products[folds == fold] @ slope(folds != fold)
        self.slope.copy_(slope(slice(None)).T)
        return [out_of_fold]

    def update(self, inputs, job):
        return [self(inputs.features)]


X = np.random.default_rng(0).uniform(-1, 1, (600, 3))
Y = X[:, 0] * X[:, 1]


def regressor(**params):
    """Its networks cannot learn a product."""
    return table_reg(hidden_layer_sizes=(), max_epochs=2, **{"n_landmarks": 0} | params)


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(PATHS, "product", ProductPath)


def test_without_the_path_the_product_is_not_learnt():
    assert regressor().fit(X[:400], Y[:400]).score(X[400:], Y[400:]) < 0.1


@pytest.mark.usefixtures("registered")
def test_it_is_fitted_blended_explained_saved_and_updated(tmp_path):
    model = regressor().fit(X[:400], Y[:400])
    assert model.score(X[400:], Y[400:]) > 0.9
    assert model.module_.get_blend().share_of("product") > 0.5
    assert np.abs(assert_adds_up(model, X[:20]).values).mean(0).argmin() == 2
    loaded = assert_survives_saving(model, X, tmp_path)
    assert loaded.partial_fit(X[:50], Y[:50]).score(X[400:], Y[400:]) > 0.9


@pytest.mark.usefixtures("registered")
def test_it_can_have_a_cap_as_the_kernel_has(monkeypatch):
    monkeypatch.setattr(ProductPath, "share_limits", ShareLimits(highest=0.3))
    blend = regressor(n_landmarks=40).fit(X, Y).module_.get_blend().mean_of_members()
    assert blend.weight_of("product") == pytest.approx(0.3)
    assert 0.3 < blend.weight_of("kernel") <= 0.5


@pytest.mark.slow
@pytest.mark.usefixtures("registered")
def test_it_is_exported_beside_the_kernel(tmp_path):
    model = regressor(n_landmarks=10).fit(X, Y)
    assert list(model.module_.config.paths) == ["kernel", "product"]
    assert_onnx_agrees(model, [X[:1], X[:50]], tmp_path)
