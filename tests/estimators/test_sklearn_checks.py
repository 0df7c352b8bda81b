"""scikit-learn's own checks.

They fit hundreds of times. So `.ci/run` takes the two classifiers as they come, and gives the
regressors' fits two epochs. `make test-exhaustive` takes the rest as they come. One brief run is
quick enough for `make test`, and for the oldest scikit-learn.
"""

import pytest
from helpers import QUICK_TABLE
from sklearn.base import clone
from sklearn.utils import estimator_checks, get_tags

from sknumembed import (
    NumericEmbedClassifier,
    NumericEmbedRegressor,
    TokenEmbedder,
    TokenSequenceClassifier,
    TokenSequenceRegressor,
)

CLASSIFIERS = [NumericEmbedClassifier(), TokenSequenceClassifier()]
REGRESSORS = [NumericEmbedRegressor(), TokenSequenceRegressor()]
TRANSFORMER = NumericEmbedClassifier(backbone="transformer")
ESTIMATORS = [*CLASSIFIERS, *REGRESSORS, TRANSFORMER]

# Several checks feed measurements to the estimators for tokens, which rightly warn.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*token ids are whole numbers",
    "ignore:.*holds 0 between other ids",
    "ignore:No token is in min_df",
    "ignore:No row of X has two different tokens",
)


@pytest.mark.slow
@estimator_checks.parametrize_with_checks(CLASSIFIERS)
def test_classifier_as_constructed(estimator, check):
    check(estimator)


@estimator_checks.parametrize_with_checks([NumericEmbedClassifier(**QUICK_TABLE)])
def test_table_classifier_in_brief(estimator, check):
    check(estimator)


@estimator_checks.parametrize_with_checks([TokenEmbedder()])
def test_embedder_as_constructed(estimator, check):
    check(estimator)


@pytest.mark.slow
@estimator_checks.parametrize_with_checks(
    [clone(one).set_params(max_epochs=2) for one in REGRESSORS]
)
def test_regressor_in_brief(estimator, check):
    check(estimator)


@pytest.mark.exhaustive
@estimator_checks.parametrize_with_checks([*REGRESSORS, TRANSFORMER])
def test_others_as_constructed(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [*CLASSIFIERS, *REGRESSORS, TokenEmbedder()], ids=repr)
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
    brief = clone(estimator)
    if "max_epochs" in brief.get_params():
        brief.set_params(max_epochs=1)  # these checks are about names alone
    getattr(estimator_checks, name)(type(estimator).__name__, brief)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_no_tag_hides_checks(estimator):
    tags = get_tags(estimator)
    assert tags.input_tags.two_d_array
    assert not (tags.no_validation or tags.non_deterministic or tags._skip_test)
    assert not (tags.classifier_tags or tags.regressor_tags).poor_score
    n_checks = len(list(estimator_checks.estimator_checks_generator(estimator)))
    assert n_checks >= (60 if tags.classifier_tags else 55)
