import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, frame, sequence_clf, table_clf, table_reg, texts
from matplotlib import pyplot
from matplotlib.text import Text
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknumembed import explain
from sknumembed.plot import EmbeddingDisplay, ExplanationDisplay, LossCurveDisplay


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_loss_curves():
    clf = table_clf(n_estimators=1).fit(*frame())
    ax = pyplot.subplots()[1]
    assert LossCurveDisplay.from_estimator(clf, ax=ax).ax_ is ax
    train, valid, kept = ax.lines
    assert train.get_xydata().tolist() == [list(pair) for pair in enumerate(clf.loss_curve_, 1)]
    assert_same(-valid.get_ydata(), clf.validation_scores_)
    assert kept.get_xdata()[0] == 1 + np.argmax(clf.validation_scores_)
    assert (
        len(LossCurveDisplay.from_estimator(table_clf(early_stopping=False).fit(*frame())).lines_)
        == 1
    )


def test_a_numeric_column_is_drawn_in_its_own_units():
    X, y = frame()
    clf = table_clf(n_estimators=1).fit(X, y).set_output(transform="pandas")
    display = EmbeddingDisplay.from_estimator(clf, "amount")
    values = display.ax_.lines[0].get_xdata()
    # An extreme that one row alone has is stored as its mean with the next value.
    ends = X["amount"].nsmallest(2).mean(), X["amount"].nlargest(2).mean()
    assert (values[0], values[-1]) == pytest.approx(ends)
    # The vectors have axes of their own: the main directions of what the network gets.
    drawn = display.vectors[::5]
    inputs = clf.transform(X[:100].assign(amount=values[::5])).filter(regex="amount_(embed|value)")
    assert drawn.std(0).all()
    assert_same(LinearRegression().fit(inputs, drawn).predict(inputs), drawn)
    assert EmbeddingDisplay.from_estimator(clf, 4).values[0] == X["joined"].nsmallest(2).mean()
    assert len(EmbeddingDisplay.from_estimator(clf, "member").ax_.lines) == 1
    with pytest.raises(ValueError, match="'nope' is not a column"):
        EmbeddingDisplay.from_estimator(clf, "nope")


@pytest.mark.parametrize("column", ["amount", "joined", "wait", "share"])
def test_a_curve_shows_the_predictions_at_the_values_on_its_axis(column):
    X, steps = frame(300)[0], np.random.default_rng(1).integers(60, size=300)
    X = X.assign(wait=pd.to_timedelta(steps, "h"), share=[f"{i}%" for i in steps])
    y = 500 + 100 * X[column if column in ("amount", "joined") else "wait"].rank(pct=True)
    X = X[["job", "visits", column]]
    reg = table_reg(max_epochs=15, calendar_features=None).fit(X, y.fillna(550))
    axis = EmbeddingDisplay.from_estimator(reg, column).ax_
    values, curve = (part[::70] for part in axis.lines[0].get_data())
    if column == "wait":
        assert axis.get_xlabel() == "wait (seconds)"
        values = pd.to_timedelta(values, "s")
    elif column == "share":
        values = [f"{value:.4%}" for value in values]
    expected = [reg.predict(X.assign(**{column: value})).mean() for value in values]
    assert np.ptp(expected) > 70
    np.testing.assert_allclose(curve, expected, atol=1)


def test_a_map_of_categories_keeps_distances_in_two_dimensions():
    display = EmbeddingDisplay.from_estimator(table_clf(embed_dim=2).fit(*frame()), "job")
    labels = [text.get_text() for text in display.ax_.texts]
    assert labels == list(frame()[0]["job"].value_counts().index)
    assert_same(pdist(display.ax_.collections[0].get_offsets()), pdist(display.vectors))


def test_tokens_are_drawn_as_typed():
    clf = sequence_clf(min_df=1).fit([["$x$", "a"], [r"$\nope$", "a"]], [0, 1])
    display = EmbeddingDisplay.from_estimator(clf)
    display.figure_.canvas.draw()  # would raise on the broken formula
    assert [text.get_text() for text in display.ax_.texts] == ["a", r"$\nope$", "$x$"]
    assert EmbeddingDisplay.from_estimator(clf, tokens=["a"]).labels == ["a"]
    with pytest.raises(ValueError, match="'b'"):
        EmbeddingDisplay.from_estimator(clf, tokens=["a", "b"])


def test_labels_of_close_points_do_not_cover_each_other():
    vectors = [[0, 0], [0, 0.001], [0.001, 0], [1, 0], [1, 1]]
    display = EmbeddingDisplay(vectors=vectors, labels=["goal", "match", "coach", "a", "b"]).plot()
    display.figure_.canvas.draw()
    boxes = [Text.get_window_extent(text) for text in display.ax_.texts]  # without leader lines
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 5


def test_forty_crowded_labels_stay_apart_and_inside():
    vectors = np.vstack([np.random.default_rng(0).normal(size=(39, 2)) / 50, [1, 1]])
    display = EmbeddingDisplay(vectors=vectors, labels=[f"level {i}" for i in range(40)]).plot()
    display.figure_.canvas.draw()
    boxes = [Text.get_window_extent(text) for text in display.ax_.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 40
    assert all(display.ax_.bbox.padded(2).contains(*p) for box in boxes for p in box.corners())


def test_levels_without_a_vector_are_not_drawn():
    X = [[f"K{i}"] for i in [*range(40), *range(40), *[39] * 40, *[7] * 30]]
    display = EmbeddingDisplay.from_estimator(table_clf().fit(X, np.arange(150) % 2))
    assert display.labels == ["K39", "K7"]


def test_a_curve_is_the_partial_dependence():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    reg = table_reg(max_epochs=20).fit(X, 10 * X[:, 0] ** 2 + X[:, 1])
    display = EmbeddingDisplay.from_estimator(reg, 0)
    values, curve = display.ax_.lines[0].get_data()
    expected = [reg.predict(np.c_[np.full(300, v), X[:, 1]]).mean() for v in values[::50]]
    np.testing.assert_allclose(curve[::50], expected, atol=0.3)
    assert display.ax_.get_ylabel() == "Prediction"
    plain = EmbeddingDisplay(vectors=display.vectors, values=values).plot()
    assert_same(plain.ax_.lines[2].get_ydata(), display.vectors[:, 2])


def test_bars_of_a_table_show_the_users_words():
    X, y = frame()
    X, y = X.rename(columns={"amount": r"$\nope$"}), np.where(X["visits"] > 6, r"_$\no$", y)
    clf = table_clf().fit(X, y)
    values = explain(clf, X).values
    overall = ExplanationDisplay.from_estimator(clf, X)
    assert_same(overall.values, np.abs(values - values.mean(2, keepdims=True)).mean((0, 2)))
    one = ExplanationDisplay.from_estimator(clf, X, row=10, max_labels=2)
    assert one.labels[0] == r"$\nope$ = (missing)"
    assert one.labels[2] == f"job = {X['job'][10]}"
    widths = [bar.get_width() for bar in one.ax_.patches]
    assert len(widths) == 3
    logits = clf.decision_function(X)[10]
    assert_same(one.base_value + sum(widths), logits.max() - logits.mean())
    other = ExplanationDisplay.from_estimator(clf, X, row=10, output=0)
    curves = EmbeddingDisplay.from_estimator(clf, 0)
    assert [text.get_text() for text in curves.ax_.get_legend().texts] == list(clf.classes_)
    for display in overall, other, curves:
        display.figure_.canvas.draw()  # would raise on the broken formulas
    with pytest.raises(ValueError, match="row must be a position from 0 to 119"):
        ExplanationDisplay.from_estimator(clf, X, row=120)


def test_a_document_is_coloured_by_sign():
    X, y = texts()
    clf = sequence_clf().fit(X, y)
    display = ExplanationDisplay.from_estimator(clf, [["good", r"$\nope$", "bad"] * 20], row=0)
    display.figure_.canvas.draw()
    words = display.ax_.texts
    assert [word.get_text() for word in words[:3]] == ["good", r"$\nope$", "bad"]
    good, _, bad = (word.get_bbox_patch().get_facecolor() for word in words[:3])
    assert good[0] > good[2] and bad[0] < bad[2]
    boxes = [word.get_window_extent() for word in words]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 60
    assert ExplanationDisplay.from_estimator(clf, [""], row=0).labels == []
    names = ExplanationDisplay.from_estimator(clf, X).ax_.get_yticklabels()
    assert {name.get_text() for name in names[:2]} == {"good", "bad"}


def test_several_classes_are_centred_and_show_the_probability():
    X = np.random.default_rng(0).normal(size=(150, 3))
    model = table_clf().fit(X, X.argmax(1))
    display, logits = (
        ExplanationDisplay.from_estimator(model, X, row=0),
        model.decision_function(X)[0],
    )
    assert display.base_value + display.values.sum() == pytest.approx(logits.max() - logits.mean())
    assert f"probability {model.predict_proba(X)[0].max():.2f}" in display.ax_.get_title()


def test_explanations_and_displays_take_a_pipeline():
    X = pd.DataFrame(np.random.default_rng(0).normal(50, 9, (100, 2)), columns=["age", "weight"])
    pipeline = make_pipeline(StandardScaler(), table_clf()).fit(X, X["age"] > 50)
    explanation = explain(pipeline, X[:4])
    assert explanation.feature_names == ["age", "weight"]
    totals = explanation.base_values + explanation.values.sum(1)
    np.testing.assert_allclose(totals, pipeline.decision_function(X[:4]))
    assert ExplanationDisplay.from_estimator(pipeline, X, row=0).labels[0].startswith("age")
    assert EmbeddingDisplay.from_estimator(pipeline, "weight").ax_.lines
    assert len(LossCurveDisplay.from_estimator(pipeline).lines_) == 2
