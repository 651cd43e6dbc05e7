"""Decides which of a sheet's columns hold the values, the label or the targets."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from gradchain.host.data.pictures import is_picture
from gradchain.host.data.rows import TableLayout
from gradchain.host.data.sheet import LINES_SAMPLED, Sheet, plain
from gradchain.hwgen.graph import Network, Shape
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.wording import first_few

# The first leave no doubt. The others may as well head an input.
LABEL_HEADINGS = r"(label|target)s?[ _]?\d*"
_CLASS_HEADINGS, _TARGET_HEADINGS = (r"class([ _]?id)?|category", "y"), (r"outputs?[ _]?\d*", r"y_?\d*")
_ROW_NUMBER_HEADINGS = ("", "id", "index", "unnamed: 0")


class Columns:
    """`asked` is the option `label_column`, and `like` is what training's table had."""

    def __init__(self, sheet: Sheet, network: Network, asked: str | None, like: TableLayout) -> None:
        self._sheet, self._network, self._asked, self._like = sheet, network, asked, like
        self._values = math.prod(network.input_shape)
        self._labels = network.classes if network.real_targets else 1
        paths = (at for at, cells in enumerate(sheet.start) if is_picture(cells[0].strip()))
        self.files = next(paths, None) if Shape(*network.input_shape).pixels > 1 else None
        self.guessed = False  # whether only their place told the labels

    def for_training(self) -> tuple[list[int], list[int]]:
        """Returns the values, and the label or the targets."""
        like, has_values = self._like, self.files is None
        values = self._headed(like.values) if has_values else []
        wanted = self._labels + (self._values - len(values)) * has_values
        columns = self._filled(wanted, besides=values)
        if like.labels and (values or (not has_values and len(columns) > 1)):
            return values, self._headed(like.labels)
        if len(columns) < wanted or (has_values and not values and len(columns) > wanted):
            label = f"{self._labels} target(s)" if self._network.real_targets else "a label"
            raise self._miscounted(columns, f" and {label}")
        labels = self._label_columns(columns)
        return values or [column for column in columns if has_values and column not in labels], labels

    def for_predicting(self) -> list[int]:
        if self.files is not None or self._like.values:
            return self._headed(self._like.values) if self.files is None else []
        columns = self._filled(self._values)
        if len(columns) == self._values + self._labels:
            labels, first = self._label_columns(columns), self._sheet.start[columns[0]]
            are_ids = all(map(str.isdecimal, first)) and all(a < b for a, b in pairwise(map(int, first)))
            if not self.guessed or not (self._sheet.headings or (are_ids and columns[0] not in labels)):
                columns = [column for column in columns if column not in labels]
        if len(columns) != self._values:
            raise self._miscounted(columns, "")
        return columns

    def no_label(self, cause: str) -> InputError:
        return InputError(
            f"{self._sheet.path}: cannot tell which column holds the labels or targets, since {cause}. "
            "Head it `label` or `target`, or in training set the label column to its heading, first or last."
        )

    def _headed(self, wanted: Sequence[str], role: str = "which training had") -> list[int]:
        headings, wanted = self._sheet.headings, list(map(plain, wanted))
        found = [column for column, heading in enumerate(headings) if heading in {*wanted}]
        if [headings[column] for column in found] == wanted:
            return found
        if odd := [name for name in wanted if headings.count(name) != 1 or wanted.count(name) != 1]:
            count = "no" if odd[0] not in headings else "no way to tell the"
            raise InputError(
                f"{self._sheet.path} has {count} column {odd[0]!r}, {role}. Its headings are "
                f"{first_few(list(map(repr, headings)), 8) or 'missing'}. Give each column its own heading."
            )
        return list(map(headings.index, wanted))

    def _filled(self, wanted: int, besides: Sequence[int] = ()) -> list[int]:
        """Returns the columns without blank ones, and without row numbers if there are more than wanted."""
        sheet, taken = self._sheet, {*besides, self.files}
        if sheet.headings[:1] in ([""], ["unnamed: 0"]):
            taken.add(0)
        columns = [column for column in range(sheet.width) if column not in taken]
        if len(columns) > wanted:
            columns = [column for column in columns if any(map(str.strip, sheet.start[column]))]
        if sheet.headings and len(columns) > wanted:
            columns = [column for column in columns if sheet.headings[column] not in _ROW_NUMBER_HEADINGS]
        return columns

    def _miscounted(self, columns: list[int], labels: str) -> InputError:
        """Names, dates and remarks are the likeliest to be spare."""
        headings = self._sheet.headings
        text = [repr(headings[at] if headings else at + 1) for at in columns if self._seen(at) == {None}]
        return InputError(
            f"{self._sheet.path} has {len(columns)} columns of data, but {self._network.name} takes "
            f"{self._values} values{labels}. Give only those, or an image's path{labels}."
            + (f" These hold no numbers: {first_few(text, 5)}." if text else "")
        )

    def _seen(self, column: int) -> set[float | None]:
        return set(map(self._sheet.number, self._sheet.start[column]))

    def _label_columns(self, columns: list[int]) -> list[int]:
        count, headings = self._labels, self._sheet.headings
        ends = {"first": columns[:count], "last": columns[-count:]}
        if self._asked is not None:
            names = [asked] if (asked := plain(str(self._asked))) in headings else asked.split(",")
            found = ends[asked] if asked in ends.keys() - headings else self._headed(names, "as asked for")
        elif not (found := self._matching(LABEL_HEADINGS, columns) or self._hinted(columns)):
            self.guessed = len(columns) > count
            by_place = self._like.end or (self._network.real_targets or not self.guessed) * "last"
            if headings and self.guessed and self._network.real_targets and not self._like.end:
                raise self.no_label("no heading says so, and any of them could")
            found = ends[by_place] if by_place else self._end_like_labels(columns)
        if len(found) != count:
            names = [repr(headings[column]) for column in found]
            raise self.no_label(f"{self._network.name} takes {count}, and not {first_few(names, 5)}")
        return found

    def _matching(self, pattern: str, columns: list[int]) -> list[int]:
        return [
            at for at in columns if self._sheet.headings and re.fullmatch(pattern, self._sheet.headings[at])
        ]

    def _hinted(self, columns: list[int]) -> list[int]:
        """Returns those with a heading such as `class` or `y`, unless the last columns are as likely."""
        headings, real_targets = self._sheet.headings, self._network.real_targets
        last = columns[-self._labels :]
        words, letter = _TARGET_HEADINGS if real_targets else _CLASS_HEADINGS
        lettered, beside_x = self._matching(letter, columns), {"x", "y"} < {*headings}
        if "z" in headings or (beside_x and not real_targets and not all(map(self._fits, lettered))):
            lettered = []  # it is a coordinate
        found = self._matching(words, columns) or lettered
        if not found or found == last or (found == lettered == columns[: self._labels] and not beside_x):
            return found
        if not real_targets and (text := [at for at in columns if self._seen(at) == {None}]):
            return text if self.files is None else found
        if real_targets or self._fits(last[0]):
            raise self.no_label(f"{headings[found[0]]!r} and the last, {headings[last[-1]]!r}, both could")
        return found

    def _fits(self, column: int) -> bool:
        return (seen := self._seen(column)) == {None} or seen <= set(range(self._network.classes))

    def _end_like_labels(self, columns: list[int]) -> list[int]:
        """Chooses between the first and the last column: the one with names, or else with class numbers."""
        classes, seen = self._network.classes, {end: self._seen(end) for end in (columns[0], columns[-1])}
        likely = [end for end in seen if seen[end] == {None}] or list(filter(self._fits, seen))
        # A corner pixel is often always 0, but so is the label at the top of a sorted file.
        fewest = 1 if len(self._sheet.start[0]) < LINES_SAMPLED - 1 else classes // 2
        if len(likely) > 1 and min(map(len, seen.values())) == 1:
            likely = [end for end in likely if len(seen[end]) > fewest]
        if len(likely) != 1:
            raise self.no_label(f"neither end alone has names or whole numbers from 0 to {classes - 1}")
        return likely
