"""Turn the user's table into one matrix of numbers and category codes."""

import os
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Literal

import numpy as np
from scipy import sparse

from sknumembed import _schema
from sknumembed._limits import TEXT_TOKENS
from sknumembed._warnings import warn
from sknumembed.encoding._calendar import Calendar, column_zone
from sknumembed.encoding._categories import Categories, keep_shared_levels
from sknumembed.encoding._cells import is_list
from sknumembed.encoding._containers import Choice, Column, Selection, Table, check_not_empty
from sknumembed.encoding._hashing import hash_rows
from sknumembed.encoding._inference import (
    LIKELY_SERIALS,
    filled_cells,
    infer_quantity,
    warn_of_lost_quantities,
)
from sknumembed.encoding._lists import (
    Vector,
    are_delimited_floats,
    are_ids_like_amounts,
    holds_vectors,
)
from sknumembed.encoding._ngrams import Weighting
from sknumembed.encoding._pretrained import PretrainedEncoder
from sknumembed.encoding._quantities import Quantity
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._rules import RULES
from sknumembed.encoding._scaling import Matrix
from sknumembed.encoding._sequence import Sequences
from sknumembed.encoding._sources import Sources
from sknumembed.encoding._spelling import (
    are_printed,
    filled_strings,
    find_delimiter,
    stray_delimiter,
)
from sknumembed.encoding._texts import Text, kind_of_strings

_FEW_ROWS = 4  # up to here, taking a column from a frame costs more than reading its cells
_MAX_PAIRED_DATES = 5  # the gaps between date columns grow with the square of their number


@dataclass
class EncodedTable:
    """The features that `TableEncoder.sources` lists, and a bag for each of its `texts`."""

    matrix: Matrix
    bags: list[sparse.csr_array]
    sequences: list[Ragged] = field(default_factory=list)  # token ids of the `sequence_texts`
    cells: list[Column] = field(default_factory=list)  # of the `texts`, until they become bags

    def take(self, rows: np.ndarray | slice) -> "EncodedTable":
        numbers = (
            np.arange(*rows.indices(self.matrix.shape[0])) if isinstance(rows, slice) else rows
        )
        sequences = [ids.take(numbers) for ids in self.sequences]
        return EncodedTable(self.matrix[rows], [bag[rows] for bag in self.bags], sequences)

    def all_bags(self) -> list[sparse.csr_array]:
        """Append each sequence as a bag of positions, whose weights are its token ids."""
        bags = list(self.bags)
        for ids in self.sequences:
            entries = ids.values.astype(np.float32), ids.positions(), ids.offsets
            bags.append(sparse.csr_array(entries, shape=(len(ids), TEXT_TOKENS)))
        return bags


@dataclass
class TableEncoder:
    """What was decided at fit about each column of a table.

    Parameters
    ----------
    columns : list
        One record for each column, with its ``name``, its ``kind`` and how it is read.
    n_codes : int
        Number of category codes, over all columns.
    calendars : list
        For date columns: the ``column``'s position, its ``zone`` and the ``parts`` that are read.
    texts : list
        For columns that are read through their words or tokens: the ``column``, its ``reader``,
        the ``delimiter`` of its tokens, and whether it ``is_sequence``.
    gaps : list
        Pairs of positions of date columns. The second date minus the first is a feature.
    pretrained : object or None
        The sentence encoder for the columns that are read through their words. Set its ``name``
        if it has moved.
    had_missing : list or None
        Positions of the columns that had missing values in training, or None if that is unknown.

    Examples
    --------
    >>> from sknumembed import NumericEmbedClassifier
    >>> X = [[1.5, "a"], [2.0, "a"], [2.5, "b"], [3.0, "b"]]
    >>> clf = NumericEmbedClassifier(max_epochs=1).fit(X, [0, 0, 1, 1])
    >>> clf.encoder_.transform([["3.5", "B"], [None, "never seen"]])
    array([[3.5, 2. ],
           [nan, 0. ]])
    """

    columns: list[Quantity | Categories | Vector]
    n_codes: int = 0
    calendars: list[Calendar] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    gaps: list[list[int]] = field(default_factory=list)
    pretrained: PretrainedEncoder | None = None
    had_missing: list[int] | None = None

    @classmethod
    def from_table(
        cls,
        table: Table,
        counts: np.ndarray,
        categorical_features: Selection | Choice,
        text_features: Selection = None,
        calendar_features: Selection = None,
        keeps_all_date_parts: bool = False,
        *,
        sequence_features: Selection = None,
    ) -> "TableEncoder":
        """Decide how to read each column of a table whose rows count `counts` times."""
        check_not_empty(table.data.shape)  # dicts may all be empty
        levels = Choice.of("categorical_features", categorical_features, table)
        text = Choice.of("text_features", text_features, table)
        dates = Choice.of("calendar_features", calendar_features, table)
        in_order = Choice.of("sequence_features", sequence_features, table).named
        for parameter, named in ("text_features", text.named), ("sequence_features", in_order):
            if (levels.named & named).any():
                name = table.names[(levels.named & named).argmax()]
                raise ValueError(
                    f"Column {name!r} is in both categorical_features and {parameter}."
                )
        as_bag = text.named | in_order
        is_plain = _plain_columns(table) & ~(levels.named | as_bag | dates.named)
        if table.is_sparse and (levels.named | as_bag).any():
            raise ValueError(
                "sequence_features, categorical_features and text_features need dense input. "
                "Pass X.toarray()."
            )
        encoder, dated = cls([]), []
        for index in range(table.n_columns):
            if is_plain[index]:
                encoder.columns.append(Quantity(index, table.plain_kind() or "numeric"))
                continue
            if table.holds_lists(index) and not levels.named[index]:
                encoder._add_lists(table, "", bool(as_bag[index]), bool(in_order[index]))
            else:
                column = table.column(index)
                choices = levels, text, bool(in_order[index]), bool(dates.named[index])
                encoder._add_cells(table, column, counts, *choices)
            known = encoder.columns[index]
            if dates.named[index] and known.kind not in ("datetime", "empty"):
                raise ValueError(
                    f"calendar_features names column {known.name!r}, which has no dates."
                )
            if dates.named[index] or (dates.is_auto and known.kind == "datetime"):
                calendar = Calendar.learn(index, column, known.encode(column), keeps_all_date_parts)
                encoder.calendars += [calendar] if calendar.parts else []
                dated += [index] if known.kind == "datetime" or keeps_all_date_parts else []
        if len(dated) <= _MAX_PAIRED_DATES:
            encoder.gaps = [list(pair) for pair in combinations(dated, 2)]
        return encoder

    def _add_lists(self, table: Table, delimiter: str, as_tokens: bool, is_sequence: bool) -> None:
        index = len(self.columns)
        if not as_tokens and holds_vectors(column := table.raw_column(index)):
            self.columns.append(Vector.learn(column))
        else:
            self.texts.append(Text.empty(index, delimiter, is_sequence))
            self._add_levels(self.texts[-1].cells(table), "tokens", allows_respellings=True)

    def _add_cells(
        self,
        table: Table,
        column: Column,
        counts: np.ndarray,
        levels: Choice,
        text: Choice,
        is_sequence: bool,
        has_dates: bool,
    ) -> None:
        """Take a column for the first of these that fits: lists, quantities, text, categories."""
        index = len(self.columns)
        is_text = bool(text.named[index]) or is_sequence
        is_declared = bool(levels.named[index]) or column.is_category
        is_detected = text.is_auto and not is_declared
        may_be_quantity = not (levels.named[index] or (levels.is_auto and is_declared) or is_text)
        may_be_tags = (is_detected or is_sequence) and not text.named[index]
        cells = filled_strings(column.cells or []) if is_text or not is_declared else []
        if are_printed(cells):
            return self._add_lists(table, stray_delimiter(cells), is_text, is_sequence)
        may_be_quantity &= not (may_be_tags and are_ids_like_amounts(cells))
        if may_be_quantity and (quantity := infer_quantity(column, counts, has_dates=has_dates)):
            return self.columns.append(quantity)
        if not is_text and are_delimited_floats(cells) and holds_vectors(table.raw_column(index)):
            return self.columns.append(Vector.learn(table.raw_column(index)))
        if may_be_tags and (delimiter := find_delimiter(cells, is_sequence)):
            return self._add_lists(table, delimiter, True, is_sequence)
        strings = "text" if is_text else kind_of_strings(column) if is_detected else None
        if strings:
            self.texts.append(Text.empty(index, None, is_sequence))
        if strings != "text" and not is_declared:
            warn_of_lost_quantities(column.name, cells, has_words=bool(strings))
        # Word pieces bring the spellings of a level together, so they need no warning.
        allows_respellings = is_declared or bool(strings)
        self._add_levels(column, "text" if strings == "text" else "categorical", allows_respellings)

    def _add_levels(
        self,
        column: Column,
        kind: Literal["categorical", "text", "tokens"],
        allows_respellings: bool,
    ) -> None:
        categories = Categories(column.name, self.n_codes, kind=kind)
        self.n_codes = categories.learn(column, self.n_codes + 1, allows_respellings)
        self.columns.append(categories)

    def use_pretrained(
        self, source: str | os.PathLike[str] | None, table: Table, verbose: bool = False
    ) -> None:
        """Give each column that is read through its words the vectors of a sentence encoder."""
        if source is None:
            return
        if not (texts := [text for text in self.texts if text.delimiter is None]):
            warn(
                "pretrained has no effect, because no column is read as text. Name the columns "
                "that it should read in text_features."
            )
            return
        known = self.pretrained
        self.pretrained = known.follow(source) if known else PretrainedEncoder.find(source)
        table = self.align(table)
        for text in texts:
            if not (text.vector and text.vector.scale):
                text.learn_vectors(text.cells(table), self.pretrained, verbose)

    def learn_shared(
        self,
        encoded: EncodedTable,
        sources: Sources,
        first_new: int | None,
        kept: list[int],
        max_ngrams: int,
        how: Weighting,
    ) -> EncodedTable:
        """Of the new levels and words, keep those that sources share, and complete the encoding.

        `encoded` comes from `encode_cells`. Codes from `first_new` on are new; it is None in a
        first fit. The columns `kept` keep all their levels.
        """
        if first_new is None or self.had_missing is not None:  # files of old formats lack them
            self.had_missing = sorted({*(self.had_missing or ()), *self._missing(encoded.matrix)})
        columns = {i: c for i, c in enumerate(self.columns) if isinstance(c, Categories)}
        if columns:
            self.n_codes = keep_shared_levels(
                columns, encoded.matrix, sources, first_new or 0, kept
            )
        return self._with_bags(encoded, lambda t, cells: t.learn(cells, sources, max_ngrams, how))

    def _missing(self, matrix: Matrix) -> list[int]:
        """List the columns that are missing in some row of the matrix, or have that as a level."""
        if isinstance(matrix, np.ndarray):
            with_nan = set(np.flatnonzero(np.isnan(matrix.min(axis=0))).tolist())
        else:
            with_nan = set(matrix.indices[np.isnan(matrix.data)].tolist())
        columns = enumerate(self.columns)
        return [i for i, c in columns if i in with_nan or None in getattr(c, "levels", ())]

    def copy(self) -> "TableEncoder":
        """Return an encoder that can be extended while this one stays as it is."""
        texts = [
            replace(t, reader=replace(t.reader, ngrams=copy(t.reader.ngrams))) for t in self.texts
        ]
        return replace(self, columns=[copy(column) for column in self.columns], texts=texts)

    def extend(self, table: Table, counts: np.ndarray) -> None:
        """Learn the levels that are new in `table`, and columns filled for the first time."""
        table = self.align(table)
        texts = {text.column: text for text in self.texts}
        for index, known in enumerate(self.columns):
            if isinstance(known, Categories):
                text = texts.get(index)
                column = text.cells(table) if text else table.column(index, known.rules)
                known.check_chunk(column)
                self.n_codes = known.learn(column, self.n_codes, True)
            elif isinstance(known, Vector):
                if not known.scale:
                    vector = Vector.learn(table.raw_column(index), len(known.center))
                    self.columns[index] = replace(vector, rules=known.rules)
            elif known.kind == "empty" and table.holds_lists(index):
                raise ValueError(
                    f"Column {known.name!r} was empty when training began and now holds lists. "
                    "Start again with a chunk in which it has a list or a vector."
                )
            elif known.kind == "empty" and filled_cells(column := table.column(index, known.rules)):
                has_dates = any(calendar.column == index for calendar in self.calendars)
                quantity = infer_quantity(column, counts, known.rules, has_dates)
                if quantity is None:
                    raise ValueError(
                        f"Column {known.name!r} was empty when training began and now holds "
                        f"categories, such as {next(filter(None, column.cells or []), '')!r:.60}. "
                        "Start again with it named in categorical_features or text_features."
                    )
                self.columns[index] = quantity
                self.calendars = [
                    replace(c, zone=column_zone(column)) if c.column == index else c
                    for c in self.calendars
                ]

    def align(self, table: Table) -> Table:
        """Give rows that came as dicts the columns of fit. An absent key is a missing value."""
        if table.keys is None:
            return table
        places = {column.name: index for index, column in enumerate(self.columns)}
        if unknown := [name for name in table.names if name not in places]:
            raise ValueError(
                f"X has the key {unknown[0]!r:.60}, but fit saw {list(places)!r:.200}. Drop or "
                "rename it."
            )
        if table.n_rows == 1 and all(is_list(c) or isinstance(c, Mapping) for c in table.data[0]):
            self._check_is_row(table, places)
        if len(table.common_keys) < len(places):
            self._warn_of_absent_keys(table)
        cells = np.full((table.n_rows, len(places)), None)
        cells[:, [places[name] for name in table.names]] = table.data
        return Table(cells, table.row_numbers, list(places))

    def _check_is_row(self, table: Table, places: dict[str | int, int]) -> None:
        """Refuse a dict of whole columns, which looks like one row with a list in every cell."""
        for name in table.names:
            if self.columns[places[name]].kind not in ("tokens", "vector"):
                raise TypeError(
                    f"X has several values under the key {name!r}, but a dict is read as one row. "
                    "Pass a dataframe, or a list with a dict for each row."
                )

    def _warn_of_absent_keys(self, table: Table) -> None:
        pairs = zip(table.labels, table.names, strict=True)
        present = {name for key, name in pairs if key in table.common_keys}
        absent = [index for index, column in enumerate(self.columns) if column.name not in present]
        remedy = "Give every row the key, with None if the value really is unknown"
        self._warn_of_missing(absent, "A row of X has no key for", remedy)

    def _warn_of_empty_columns(self, table: Table, encoded: EncodedTable) -> None:
        matrix, texts = encoded.matrix, [text.column for text in self.texts]
        if table.n_rows <= _FEW_ROWS or not isinstance(matrix, np.ndarray):
            return  # a few rows may all lack a value by chance
        suspects = np.flatnonzero(np.isnan(matrix[0, : len(self.columns)])).tolist()
        empty = [index for index in suspects if np.isnan(matrix[:, index]).all()]
        for index, known in enumerate(self.columns if self.n_codes else ()):
            if isinstance(known, Categories) and (matrix[:, index] == known.unknown_code).all():
                is_text = index in texts
                column = encoded.cells[texts.index(index)] if is_text else table.column(index)
                empty += [] if filled_cells(column) else [index]
        self._warn_of_missing(empty, "No row of X has a value for", "Check where it was lost")

    def _warn_of_missing(self, indices: list[int], symptom: str, remedy: str) -> None:
        if self.had_missing is not None and (new := sorted({*indices} - {*self.had_missing})):
            warn(
                f"{symptom} {[self.columns[index].name for index in new]!r:.200}. Training saw no "
                f"missing value there, so the prediction is a guess. {remedy}."
            )

    def check_order(self, table: Table) -> None:
        """Refuse reordered columns; scikit-learn does so only if their names are strings."""
        names = [column.name for column in self.columns] if table.is_frame else None
        if names and table.names != names and set(table.names) == set(names):
            raise ValueError(
                f"X has the columns {table.names!r:.200}, but fit saw {names!r:.200}. Put them in "
                "the same order."
            )

    def encode(self, table: Table) -> EncodedTable:
        """Encode a table. A plain array, dense or sparse, becomes the matrix without a copy."""
        table = self.align(table)
        return self.complete(table, self.encode_cells(table))

    def complete(self, table: Table, encoded: EncodedTable) -> EncodedTable:
        """Add the bags to what `encode_cells` made of the table."""
        self._warn_of_empty_columns(table, encoded)
        return self._with_bags(encoded, Text.encode)

    def _with_bags(
        self, encoded: EncodedTable, read: Callable[[Text, Column], tuple[np.ndarray, Sequences]]
    ) -> EncodedTable:
        bags, sequences = [], []
        for text, column in zip(self.texts, encoded.cells, strict=True):
            rows, distinct = read(text, column)
            bags.append(text.bag(distinct)[rows] if len(rows) > 1 else text.bag(distinct))
            sequences += [distinct.ids.take(rows)] if text.is_sequence else []
        return EncodedTable(encoded.matrix, bags, sequences)

    def hash_inputs(self, table: Table, encoded: EncodedTable) -> np.ndarray:
        """Hash each row of `encode_cells`, so that no code, letter case or last digit matters."""
        table, matrix = self.align(table), encoded.matrix.copy() if self.n_codes else encoded.matrix
        cells = {text.column: own for text, own in zip(self.texts, encoded.cells, strict=True)}
        for index, known in enumerate(self.columns):
            if isinstance(known, Categories):
                column = cells.get(index) or table.column(index, known.rules)
                matrix[:, index] = known.hash_cells(column)
        for text in (text for text in self.texts if text.vector):
            matrix[:, self.vector_slices()[text.column]] = 0  # they are rounded by the batch
        return hash_rows(matrix, digits=36)

    def encode_cells(self, table: Table) -> EncodedTable:
        """Fill the matrix, and leave the cells of the texts to be made into bags."""
        table = self.align(table)
        table, raw = self._with_raw_cells(table)
        if not raw and (plain := self._plain_matrix(table)) is not None:
            return EncodedTable(plain, [])
        texts = {text.column: text for text in self.texts}
        calendars = {calendar.column: calendar for calendar in self.calendars}
        matrix = np.empty((table.n_rows, len(self.sources())), order="F")
        encoded, n_filled, vectors = EncodedTable(matrix, []), table.n_columns, self.vector_slices()
        for index, known in enumerate(self.columns):
            if isinstance(known, Vector):
                values = matrix[:, vectors[index]] = known.encode(table.raw_column(index))
                matrix[:, index] = np.where(np.isnan(values).all(axis=1), np.nan, 0)
                continue
            text = texts.get(index)
            if raw and not text and index not in calendars:
                found = list(map(known.look_up, raw[index]))
                if None not in found:
                    matrix[:, index] = found
                    continue
            column = text.cells(table) if text else table.column(index, known.rules)
            if text:
                encoded.cells.append(column)
                if self.pretrained and text.vector:
                    matrix[:, vectors[index]] = text.vectors(column, self.pretrained)
            matrix[:, index] = known.encode(column)
            if calendar := calendars.get(index):
                calendar.check_zone(column, matrix[:, index], RULES[known.rules])
                for part in calendar.encode(column, matrix[:, index]):
                    matrix[:, n_filled], n_filled = part, n_filled + 1
        for place, (first, second) in enumerate(self.gaps, n_filled):
            matrix[:, place] = matrix[:, second] - matrix[:, first]
        return encoded

    def _with_raw_cells(self, table: Table) -> tuple[Table, list[list[Any]]]:
        """Return the quickest form of a table to read, and if it is short, each column's cells."""
        if table.n_rows > _FEW_ROWS or not (table.is_frame or table.data.dtype == object):
            return table, []
        cells = table.as_cells() if table.is_frame else table
        # Only a dtype can tell of a missing zone, or of a level's place in an order.
        needs_dtypes = any(c.has_zone for c in self.calendars) or any(
            getattr(c, "order", 0) for c in self.columns
        )
        return table if needs_dtypes else cells, cells.data.T.tolist()

    def _plain_matrix(self, table: Table) -> Any:
        """Return the whole table at once, if it holds only numbers that are read as they are."""
        kinds = {"%" if getattr(c, "unit", "") == "%" else c.kind for c in self.columns}
        plain = table.plain_matrix() if kinds <= {"numeric", "boolean"} else None
        if plain is not None and "boolean" in kinds and plain.dtype != bool:
            self._check_bools(table, plain)
        return plain

    def sources(self) -> list[tuple[int, str]]:
        """Tell for each column of the matrix which of the user's it comes from, and which part."""
        sources = [(index, "") for index in range(len(self.columns))]
        sources += [(c.column, str(part)) for c in self.calendars for part in c.parts]
        sources += [(second, f"gap{first}") for first, second in self.gaps]
        for index, place in self.vector_slices().items():
            sources += [(index, f"dim{number}") for number in range(place.stop - place.start)]
        return sources

    def vector_slices(self) -> dict[int, slice]:
        """Map each column that has vectors, its own or an encoder's, to their matrix columns."""
        start = len(self.columns) + sum(len(c.parts) for c in self.calendars) + len(self.gaps)
        vectors = [(i, c) for i, c in enumerate(self.columns) if isinstance(c, Vector)]
        slices = {}
        for index, vector in vectors + [(t.column, t.vector) for t in self.texts if t.vector]:
            slices[index] = slice(start, start + len(vector.center))
            start += len(vector.center)
        return slices

    def mark_numbered_series(self, before: "TableEncoder") -> None:
        """Note the columns that were numbers `before` they were found to name series."""
        for old, new in zip(before.columns, self.columns, strict=True):
            if isinstance(new, Categories):
                new.is_numbered = old.kind in ("numeric", "boolean")

    def numbered_series(self) -> dict[int, Categories]:
        """Return the columns that an ONNX graph takes as numbers, and itself turns into codes."""
        columns = enumerate(self.columns if self.n_codes else ())
        return {i: c for i, c in columns if isinstance(c, Categories) and c.numbers}

    def sequence_texts(self) -> list[Text]:
        """Return the `texts` of the columns that `sequence_features` names."""
        return [text for text in self.texts if text.is_sequence]

    def _check_bools(self, table: Table, plain: Any) -> None:
        """Let the first boolean column that holds other numbers name them."""
        values = plain.data if table.is_sparse else plain
        is_other = (values != 0) & (values != 1) & ~np.isnan(values)
        suspects = plain.indices[is_other] if table.is_sparse else is_other.any(0).nonzero()[0]
        for index in np.unique(suspects).tolist():
            if self.columns[index].kind == "boolean":
                self.columns[index].encode(table.column(index))
                return

    def transform(self, X: Any) -> np.ndarray:
        """Encode a table.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The columns seen at fit, in the same order.

        Returns
        -------
        ndarray of shape (n_samples, n_features or more), float64
            Numbers and numbered series as they are, dates and durations in seconds, categories
            as codes, and NaN for a missing number. The calendar parts of dates follow, the gaps
            between dates, and the dimensions of vectors. Last come the n-grams of any text or
            tokens, as pairs of an id and a weight that are filled up with zeros. A sequence adds
            a pair for each token.
        """
        return self.as_matrix(self.checked(Table.read(X)))

    def as_matrix(self, table: Table) -> np.ndarray:
        """Do as `transform` does, for a table that has been checked."""
        encoded = self.encode(table)
        matrix = encoded.matrix
        matrix = matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix
        for index, series in self.numbered_series().items():
            matrix[:, index] = series.as_numbers(table.column(index))
        if parts := encoded.all_bags():  # column c of bag b has the id c * bags + b
            rows = np.concatenate([Ragged(p.data, p.indptr).row_of_values() for p in parts])
            ids = [part.indices.astype(np.int64) * len(parts) + b for b, part in enumerate(parts)]
            pairs = np.stack([np.concatenate(ids), np.concatenate([p.data for p in parts])], axis=1)
            pairs = pairs[np.argsort(rows, kind="stable")]
            lengths = 2 * np.bincount(rows, minlength=len(matrix))
            padded = Ragged.from_lengths(pairs.ravel(), lengths).padded(min_width=2)
            matrix = np.hstack([matrix, padded])
        return np.ascontiguousarray(matrix, float)

    def checked(self, table: Table) -> Table:
        """Return the table, if it has the columns of fit."""
        table = self.align(table)
        names = [column.name for column in self.columns]
        if table.names == names:
            return table
        named = all(isinstance(name, str) for name in [*names, *table.names])
        if table.n_columns != len(names) or (named and table.names != names):
            raise ValueError(f"X has the columns {table.names}, but fit saw {names}.")
        self.check_order(table)
        return table

    def to_dict(self) -> dict[str, Any]:
        """Return the encoder as data that JSON can hold."""
        columns = [_schema.write(column, _record_of(column.kind)[1]) for column in self.columns]
        version = _schema.VERSION
        return {
            "version": version,
            "columns": deepcopy(columns),
            "n_codes": self.n_codes,
            "calendars": deepcopy([_schema.write(c, _schema.CALENDAR) for c in self.calendars]),
            "texts": [text.to_dict() for text in self.texts],
            "gaps": deepcopy(self.gaps),
            "pretrained": self.pretrained and _schema.write(self.pretrained, _schema.PRETRAINED),
            "had_missing": copy(self.had_missing),
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "TableEncoder":
        """Rebuild the encoder that gave `state`."""
        state = _schema.migrate(state)
        columns = []
        for column in state["columns"]:
            record, names = _record_of(column["kind"])
            columns.append(record(**_schema.read(column, names)))
        calendars = [Calendar(**_schema.read(c, _schema.CALENDAR)) for c in state["calendars"]]
        texts = [Text.from_dict(text) for text in state["texts"]]
        pretrained = state["pretrained"] and PretrainedEncoder(
            **_schema.read(state["pretrained"], _schema.PRETRAINED)
        )
        n_codes, gaps, had_missing = state["n_codes"], state["gaps"], state["had_missing"]
        return cls(columns, n_codes, calendars, texts, gaps, pretrained, had_missing)


def _plain_columns(table: Table) -> np.ndarray:
    """Mark the columns of an array that can hold no dates, ids or totals, without reading each."""
    if table.is_sparse or not table.plain_kind():
        return np.full(table.n_columns, table.is_sparse)
    highest = np.fmax.reduce(table.data, axis=0).astype(np.float64)
    is_ordinary = (highest < LIKELY_SERIALS[0]) & (highest > -(2**53))
    return np.asarray(is_ordinary & (table.data[-1] < np.fmax(highest, 2)))


def _record_of(kind: str) -> tuple[type, _schema.Fields]:
    if kind in ("categorical", "text", "tokens"):
        return Categories, _schema.CATEGORIES
    return (Vector, _schema.VECTOR) if kind == "vector" else (Quantity, _schema.QUANTITY)
