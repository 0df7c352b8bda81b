"""scikit-learn's own checks.

They fit hundreds of times, so the usual run gives each fit two epochs. `make test-exhaustive` runs
them on the estimators as they come.
"""

import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks, get_tags

from sknumembed import (
    NumericEmbedClassifier,
    NumericEmbedRegressor,
    TokenSequenceClassifier,
    TokenSequenceRegressor,
)

ESTIMATORS = [
    NumericEmbedClassifier(),
    NumericEmbedRegressor(),
    TokenSequenceClassifier(),
    TokenSequenceRegressor(),
    NumericEmbedClassifier(backbone="transformer"),
]
BRIEF = [clone(estimator).set_params(max_epochs=2) for estimator in ESTIMATORS[:4]]

# Several checks feed measurements to the sequence classifier, which rightly warns.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*token ids are whole numbers", "ignore:.*holds 0 between other ids"
)


@estimator_checks.parametrize_with_checks(BRIEF[:2])
def test_check(estimator, check):
    check(estimator)


@pytest.mark.slow
@estimator_checks.parametrize_with_checks(BRIEF[2:])
def test_check_on_sequences(estimator, check):
    check(estimator)


@pytest.mark.exhaustive
@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_check_as_constructed(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS[:-1], ids=repr)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_check_outside_the_default_suite(estimator, name):
    brief = clone(estimator).set_params(max_epochs=1)  # these checks are about names alone
    getattr(estimator_checks, name)(type(estimator).__name__, brief)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_no_tag_hides_checks(estimator):
    tags = get_tags(estimator)
    assert tags.input_tags.two_d_array
    assert not (tags.no_validation or tags.non_deterministic or tags._skip_test)
    assert not (tags.classifier_tags or tags.regressor_tags).poor_score
    n_checks = len(list(estimator_checks.estimator_checks_generator(estimator)))
    assert n_checks >= (60 if tags.classifier_tags else 55)
