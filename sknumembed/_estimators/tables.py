"""The public estimators for tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sknumembed._embeddings.columns import column_embeddings
from sknumembed._embeddings.embeddings import Embeddings
from sknumembed._embeddings.released_rows import ReleasedRowEmbedder
from sknumembed._embeddings.rows import RowEmbedder
from sknumembed._estimators.base import EmbedEstimator
from sknumembed._estimators.columns import check_columns
from sknumembed._estimators.docs import ATTRIBUTES_DOC, CLASS_WEIGHT_DOC, LOSS_DOC, TRAINING_DOC
from sknumembed._estimators.tasks import EmbedClassifier, EmbedRegressor
from sknumembed._explaining.tables import importances
from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.fit import fit
from sknumembed._forecast.fit import fit_in_time
from sknumembed._forecast.reading import check_no_series
from sknumembed._tables.model import TableModel
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.reading import read_table
from sknumembed._tables.roles import position_of
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Table
from sknumembed.encoding._features import Role
from sknumembed.encoding._matching import check_order

_PARAMETERS_DOC = f"""effort : {{"standard", "thorough"}}, default="standard"
        "standard" trains one network, beside linear models, a kernel and a factorisation.
        "thorough" trains three networks for longer, and a larger kernel, in about five
        times as long. The networks differ in the parameters that are left at "auto". A value that
        you give holds for all of them, and networks that it makes alike are trained once.
    embed_dim : int or "auto", default="auto"
        Length of each column's embedding, and the most dimensions that a factorisation may use. A
        text gets three times as many topics, up to 96. "auto" is 16 for a column of more than 30
        levels, and for the others 4, or 16 in the Transformer. `auto_params_` has the largest.
    embedding : {{"piecewise_linear", "periodic", "linear", "auto"}} or None, default="auto"
        The layer for numeric columns. The first two go beside the scaled value, "linear" replaces
        it, and None leaves the value alone. "auto" is "piecewise_linear", and "periodic" in
        one of the thorough networks. Categories are always embedded, and of more than 256 numbers
        only those that tell most of the target.
    n_bins : int or "auto", default="auto"
        Most bins for a piecewise-linear column. "auto" is one for every 24 rows, from 4 to 192,
        and fewer in wide tables.
    frequency_scale : float or "auto", default="auto"
        Spread of the initial frequencies of the periodic embedding. "auto" is 0.3, and 1.5
        in one of the thorough networks.
    backbone : {{"mlp", "transformer"}}, default="mlp"
        What reads the embeddings. The Transformer takes each column as a token.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        Widths of the MLP's layers, or of the feed-forward layer in each Transformer block. "auto"
        is (64, 64), or (128, 128) for ten or more outputs and in one of the thorough networks.
    activation : {{"relu", "silu", "gelu", "tanh"}}, default="relu"
        Applied after each hidden layer.
    dropout : float or "auto", default="auto"
        Applied after each activation. "auto" is 0, and 0.1 in one of the thorough networks.
    n_estimators : int or "auto", default="auto"
        Copies of each network, its members, that train side by side and are averaged. Each holds
        out other rows. "auto" is 10 below 2,500 rows, 5 below 25,000 and then 4; when thorough 10,
        10 and 5. It is 2 for the Transformer, and with `sequence_features` 1, or 3 on few rows.
        It is 1 where hundreds of columns far outnumber the rows.
    n_landmarks : int or "auto", default="auto"
        The most landmarks that the kernel path compares a row with; 0 leaves the path out. Each
        is the mean of five or more training rows. "auto" is 384, or 2,048 when thorough. It is 0
        if the kernel gets under 5% of the blend, without validation, from 25,000 rows or 513
        columns on, for quantiles and the absolute error, and if under 30 rows, and under a fifth
        of them, lie outside the commonest class or have a count above 0. There is never a kernel
        with `monotonic_cst`, for wide sparse input, or if `partial_fit` came first.
    min_frequency : int, default=2
        The fewest rows that a level, or a token of a cell, needs to be stored. Two equal rows
        count as one, and so do the rows of a group. 1 also stores what only one row has, which
        anyone who gets the model can then read.
    scaling : "robust" or None, default="robust"
        "robust" centres numeric columns on the median, divides by the interquartile range,
        compresses the tails and standardises the result. None uses the values as they are.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Names, positions or a mask of the columns to take as categories. "from_dtype" picks
        those with a category or Enum dtype. Text that does not read as numbers or dates is
        categorical in any case.
    text_features : array-like, "auto" or None, default="auto"
        Names, positions or a mask of the columns to read as text, through their words, n-grams
        and word pieces. "auto" picks free text, and also reads the words of names that have more
        than 30 levels. None reads no words.
    calendar_features : array-like, "auto" or None, default="auto"
        The date columns that also give their place in the day, week, month and year, and the
        gaps between them. "auto" is all of them.
    sequence_features : array-like or None, default=None
        Names, positions or a mask of the list or text columns in which order matters. An LSTM
        reads the last 2,000 tokens of each cell, and trains together with the other columns.
    pretrained : str, path or None, default=None
        The Hugging Face name or the folder of a frozen sentence encoder, which reads the text
        columns. Needs the ``pretrained`` extra; no code from the hub is run.
    monotonic_cst : dict, array-like of int or None, default=None
        1 for a column with which the prediction must never fall, -1 for one with which it must
        never rise, and 0 for a free one: as a dict from names or positions, or one for each
        column. For a classifier this is the probability of ``classes_[1]``, or of each label;
        more than two classes are refused. The column must have an order.
    offset_feature : str, int or None, default=None
        A column that holds a first prediction, in the units of `y` or as a probability. The
        model learns a correction: a sum, or under a log link a factor, or for two classes a
        shift of the log-odds.
    time_feature : str, int or None, default=None
        The date or number that puts the rows in order. The model is fitted around a trend, and
        each series goes on from where its latest rows stand. A back-test on the latest quarter of
        the rows chooses how much of both to continue, and how intervals widen with distance.
    series_features : array-like, "auto" or None, default="auto"
        With `time_feature`: names, positions or a mask of the columns that say which series a row
        belongs to. They are read as categories. "auto" takes up to three columns whose values
        recur over time and, with the time, tell the rows apart. None makes the table one series.
    optimizer : {{"muon", "adamw", "adam", "sgd", "auto"}}, default="auto"
        "muon" orthogonalises the steps of the hidden layers, and is AdamW for all other weights.
        "sgd" has no momentum. "auto" is "muon".
    learning_rate : float or "auto", default="auto"
        Peak learning rate. "auto" is 0.09 with "muon", or 0.14 in a fit on fewer than 2,500 rows.
        It is 0.1 with "sgd", and otherwise 0.025.
    weight_decay : float or "auto", default="auto"
        Decoupled for "muon" and "adamw", where "auto" falls from 0.3 to 0.05 as the rows and the
        steps grow, and is 0.05 in `partial_fit`. In the MLP's first layer it is
        multiplied by a tenth of the number of columns, kept between 1 and 6.
        With the other optimizers it is an L2 penalty, and "auto" is 0.
    batch_size : int or "auto", default="auto"
        Rows for each member in a step. "auto" grows with the root of the rows, from 64 to 2048,
        but only to 256 in wide tables. It is 64 with `sequence_features`.
    max_epochs : int or "auto", default="auto"
        "auto" gives a number of steps that grows with the root of the rows, and more for ten
        or more outputs, and from 25,000 rows on. A table of only users and items gets fewer.
    {TRAINING_DOC}"""

_ATTRIBUTES_DOC = f"""column_kinds_ : dict
        For each column's name or position, what it was taken for: "numeric", "boolean",
        "categorical", "text", "tokens", "vector", "datetime", "timedelta" or "empty".
    is_categorical_ : ndarray of bool
        Which columns are categorical.
    series_features_ : list
        The names or positions of the columns that name a series. Empty without `time_feature`, or
        if the whole table is one series.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's mean absolute contribution (see `sknumembed.explain`), scaled to add up to 1.
        It is worked out when first read, from stored quantiles of the training columns.
    encoder_ : sknumembed.encoding.TableEncoder
        How each column is read, with its levels.
    {ATTRIBUTES_DOC}"""


class TableEstimator(TableParameters, EmbedEstimator):
    """What the estimators for tables share."""

    model_: TableModel

    @property
    def encoder_(self) -> TableEncoder:
        return self.model_.encoder

    @property
    def column_kinds_(self) -> dict[str | int, str]:
        return {column.name: column.kind for column in self.encoder_.columns}

    @property
    def is_categorical_(self) -> np.ndarray:
        main = self.encoder_.features[: len(self.encoder_.columns)]
        return np.array([feature.role is Role.LEVEL for feature in main])

    @property
    def series_features_(self) -> list[str | int]:
        return [self.encoder_.columns[index].name for index in self.model_.roles.series]

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        if self.fitted_.importances is None:
            self.fitted_.importances = importances(self.model_)
        return self.fitted_.importances.copy()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names of the input columns; those seen at fit, or x0, x1, ..., by default.

        Returns
        -------
        ndarray of str
            For each input column, as far as it has them: ``<name>_value`` (the scaled value),
            ``<name>_embed0`` and so on, and ``<name>_missing``. A date adds the same for
            parts such as ``<name>_hour``, and a vector for ``<name>_dim0`` and so on. Text and
            tokens add ``<name>_score0``, ``<name>_topic0`` and so on. A column of more than 30
            levels gives ``<name>_effect0`` and so on. If it is factorised with another, it also
            gives its vector, and ``<name>_factor0``, its part of that path's output.
        """
        names = self._input_names(input_features)
        return np.array([f"{names[c]}_{part}" for c, part in self._embedder().names], dtype=object)

    def get_embeddings(self, column: str | int | None = None) -> Embeddings:
        """Return the vectors that were learnt for one column.

        Parameters
        ----------
        column : str or int, default=None
            The column's name or position. A table of one column needs none.

        Returns
        -------
        Embeddings
            Of its levels, its tags, events or words, or points across its range.

        Examples
        --------
        >>> X = [[size, shop] for size in range(10) for shop in ("north", "south", "web")]
        >>> y = [size if shop == "web" else -size for size, shop in X]
        >>> shops = NumericEmbedRegressor(random_state=0).fit(X, y).get_embeddings(1)
        >>> shops.most_similar("North", n=1)[0][0]
        'south'
        """
        check_is_fitted(self)
        if column is None and len(self.encoder_.columns) == 1:
            column = 0
        return column_embeddings(self.model_, position_of("column", column, self.encoder_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _embedder(self) -> RowEmbedder:
        is_released = "embeds_all_inputs" in self.model_.network.config.legacy
        return (ReleasedRowEmbedder if is_released else RowEmbedder)(self.model_)

    def _run(self, call: Call) -> Fitted:
        if self.time_feature is not None:
            return fit_in_time(call)
        if call.mode.is_new:
            check_no_series(self, call.examples.data)
        return fit(call, read_table)

    def _read(self, X: Any, reset: bool) -> Table:
        table = Table.read(X)
        is_fitted = self.__sklearn_is_fitted__()
        if is_fitted:
            table = self.encoder_.align(table)
            if table.is_frame and table.labels == list(getattr(self, "feature_names_in_", ())):
                return table  # the usual case, which must be quick for a single row
        if table.keys is None:
            check_columns(self, table.native(), reset)
        elif reset:  # dicts are matched to the columns by their keys
            self.n_features_in_ = table.n_columns
            if all(isinstance(name, str) for name in table.keys):
                self.feature_names_in_ = np.array(table.keys, object)
        if is_fitted:
            check_order(table, self.encoder_.columns)
        return table


@dataclass(kw_only=True, eq=False, repr=False)
class NumericEmbedClassifier(TableEstimator, EmbedClassifier):
    __doc__ = f"""Classify the rows of a table with an embedding learnt for each column.

    `X` may be an array, a sparse matrix, or a pandas, polars or pyarrow table with numbers, text,
    categories, bools, dates, lists, vectors and missing values.

    Parameters
    ----------
    {_PARAMETERS_DOC}
    {CLASS_WEIGHT_DOC}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, or for a 0/1 matrix the positions of its columns.
    {_ATTRIBUTES_DOC}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = NumericEmbedClassifier(random_state=0).fit(X, y)
    >>> clf.predict([[5.0, 3.4, 1.5, 0.2], [6.9, 3.1, 5.8, 2.3]])
    array([0, 2])
    """


@dataclass(kw_only=True, eq=False, repr=False)
class NumericEmbedRegressor(TableEstimator, EmbedRegressor):
    __doc__ = f"""Predict one or several numbers from a table, with an embedding for each column.

    It takes the same tables as `NumericEmbedClassifier`. Targets may have any scale. With the
    default embedding and scaling, predictions level off beyond the range of the training inputs,
    except along `time_feature` and `offset_feature`.

    Parameters
    ----------
    {_PARAMETERS_DOC}
    {LOSS_DOC}

    Attributes
    ----------
    {_ATTRIBUTES_DOC}

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(-3, 3, 300).reshape(-1, 1)
    >>> y = 1e6 * np.sin(X[:, 0])
    >>> NumericEmbedRegressor(random_state=0).fit(X, y).score(X, y) > 0.99
    True
    """
