import numpy as np
import pytest
from helpers import assert_same, frame, sequence_clf, table_clf
from matplotlib import pyplot
from matplotlib.text import Text
from scipy.spatial.distance import pdist

from sknumembed.plot import EmbeddingDisplay, LossCurveDisplay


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
    clf = table_clf().fit(X, y).set_output(transform="pandas")
    display = EmbeddingDisplay.from_estimator(clf, "amount")
    values, curve = display.ax_.lines[2].get_data()
    assert (values[0], values[-1]) == (X["amount"].min(), X["amount"].max())
    assert_same(curve[::5], clf.transform(X[:100].assign(amount=values[::5]))["amount_embed2"])
    assert EmbeddingDisplay.from_estimator(clf, 4).values[0] == X["joined"].min()
    assert len(EmbeddingDisplay.from_estimator(clf, "member").ax_.lines) == 1
    with pytest.raises(ValueError, match="'nope' is not a column"):
        EmbeddingDisplay.from_estimator(clf, "nope")


def test_a_map_of_categories_keeps_distances_in_two_dimensions():
    display = EmbeddingDisplay.from_estimator(table_clf(embed_dim=2).fit(*frame()), "job")
    labels = [text.get_text() for text in display.ax_.texts]
    assert labels == ["Private", "Self employed", "État", "(unknown)"]
    assert_same(pdist(display.ax_.collections[0].get_offsets()), pdist(display.vectors))


def test_tokens_are_drawn_as_typed():
    clf = sequence_clf().fit([["$x$", "a"], [r"$\nope$", "a"]], [0, 1])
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
