"""Which of a sheet's columns hold the values, the label or the targets."""

import math
import re
from collections.abc import Sequence

from gradchain.host.data.sheet import Sheet
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import Network
from gradchain.hwgen.wording import first_few

LABEL_HEADINGS = ("label", "labels", "class", "target", "category", "y")
_TARGET_HEADINGS = (r"(target|label|output)s?[ _]?\d*", r"y_?\d*")
_ROW_NUMBER_HEADINGS = ("", "id", "index", "unnamed: 0")
_MOST_NAMED = 5


def check_column_order(name: str, headings: Sequence[str], trained_on: Sequence[str]) -> None:
    if set(headings) == set(trained_on) and tuple(headings) != tuple(trained_on):
        raise InputError(f"{name}: the columns are in another order. Put them as in the training set.")


class Columns:
    """`asked` is the option `label_column`."""

    def __init__(self, sheet: Sheet, network: Network, asked: str | None) -> None:
        self._sheet, self._network, self._asked = sheet, network, asked
        self._values = math.prod(network.input_shape)
        self._labels = network.classes if network.regresses else 1

    def for_training(self) -> tuple[list[int], list[int]]:
        """The values, and the label or the targets."""
        sheet, wanted = self._sheet, self._values + self._labels
        columns = self._filled(wanted)
        if not columns or (sheet.files is None and len(columns) != wanted):
            label = f"{self._labels} target(s)" if self._network.regresses else "a label"
            raise InputError(
                f"{sheet.path} has {len(columns)} columns of data, but {self._network.name} takes "
                f"{self._values} values and {label}. Give those, or an image's path and {label}."
                + (self._text_columns(columns) if len(columns) > wanted else "")
            )
        return self._parted(columns)

    def for_predicting(self, trained_on: Sequence[str]) -> list[int]:
        """The values. `trained_on` are the headings that they had in training."""
        path, headings = self._sheet.path, self._sheet.headings
        if len(set(trained_on)) == len(trained_on) and set(trained_on) & set(headings):
            if missing := [heading for heading in trained_on if heading not in headings]:
                raise InputError(f"{path} has no column {missing[0]!r}, which training had. Add it.")
            return [headings.index(heading) for heading in trained_on]
        columns = self._filled(self._values)
        if len(columns) == self._values + self._labels:
            columns, _ = self._parted(columns)
        if len(columns) != self._values:
            raise InputError(
                f"{path} has {len(columns)} columns of data, but {self._network.name} takes "
                f"{self._values} values. Give those, or an image's path."
            )
        return columns

    def are_guessed(self, labels: list[int]) -> bool:
        """Whether neither an option nor a heading said that these are the label or the targets."""
        if self._asked is not None:
            return False
        if self._network.regresses:
            return not self._headed_targets(labels)
        return not set(self._sheet.headings_of(labels)) & set(LABEL_HEADINGS)

    def no_label(self) -> InputError:
        return InputError(
            f"{self._sheet.path}: cannot tell which column holds the labels, since neither end alone has "
            f"names or whole numbers from 0 to {self._network.classes - 1}. Head it `label`, or set the "
            "label column to its heading, first or last."
        )

    def _filled(self, wanted: int) -> list[int]:
        """The columns without blank ones and row numbers, if there are more than wanted."""
        sheet = self._sheet
        columns = [column for column in range(sheet.width) if column != sheet.files]
        if sheet.files is not None or len(columns) > wanted:
            columns = [column for column in columns if any(cells[column].strip() for cells in sheet.start)]
        if sheet.headings and (sheet.files is not None or len(columns) > wanted):
            columns = [column for column in columns if sheet.headings[column] not in _ROW_NUMBER_HEADINGS]
        return columns

    def _text_columns(self, columns: list[int]) -> str:
        """A sentence for a message, since names, dates and remarks are the likeliest to be spare."""
        sheet = self._sheet
        found = [
            repr(sheet.headings[column]) if sheet.headings else f"column {column + 1}"
            for column in columns
            if all(sheet.number(cells[column]) is None for cells in sheet.start)
        ]
        return f" These hold no numbers: {first_few(found, _MOST_NAMED)}." if found else ""

    def _parted(self, columns: list[int]) -> tuple[list[int], list[int]]:
        labels = self._targets(columns) if self._network.regresses else [self._label(columns)]
        return [column for column in columns if column not in labels], labels

    def _by_heading(self, columns: list[int]) -> dict[str, int]:
        return dict(zip(self._sheet.headings_of(columns), columns, strict=False))

    def _label(self, columns: list[int]) -> int:
        by_heading = self._by_heading(columns)
        if self._asked is not None:
            known = {"first": columns[0], "last": columns[-1]} | by_heading
            if (found := known.get(str(self._asked).strip().lower())) is None:
                raise InputError(
                    f"{self._sheet.path} has no column {self._asked!r}. Give a heading, or first or last."
                )
            return found
        headed = [by_heading[name] for name in LABEL_HEADINGS if name in by_heading]
        likely = columns if len(columns) == 1 else headed[:1] or self._ends_like_labels(columns)
        if len(likely) != 1:
            raise self.no_label()
        return likely[0]

    def _ends_like_labels(self, columns: list[int]) -> list[int]:
        """Of the first and the last column, those with names, or else with class numbers."""
        sheet, classes = self._sheet, self._network.classes
        seen = {end: {sheet.number(cells[end]) for cells in sheet.start} for end in (columns[0], columns[-1])}
        if named := [end for end, values in seen.items() if values == {None}]:
            return named
        likely = [end for end, values in seen.items() if values <= set(range(classes))]
        # A corner pixel is often always 0, but so is the label at the top of a sorted file.
        varied = [end for end in likely if len(seen[end]) > (1 if sheet.is_short else classes // 2)]
        if len(varied) == 1 and all(len(seen[end]) == 1 for end in likely if end not in varied):
            return varied
        return likely

    def _targets(self, columns: list[int]) -> list[int]:
        path, count = self._sheet.path, self._labels
        if self._asked is None:
            found = self._headed_targets(columns) or columns[-count:]
        else:
            asked = str(self._asked).strip().lower()
            known = {"first": columns[:count], "last": columns[-count:]}
            known |= {heading: [column] for heading, column in self._by_heading(columns).items()}
            names = [asked] if asked in known else [name.strip() for name in asked.split(",")]
            if missing := [name for name in names if name not in known]:
                raise InputError(f"{path} has no column {missing[0]!r}. Give headings, or first or last.")
            found = list(dict.fromkeys(column for name in names for column in known[name]))
        if len(found) != count:
            raise InputError(
                f"{path}: {len(found)} column(s) are targets, but {self._network.name} has {count} "
                "output(s). Name a column for each, with commas between."
            )
        return found

    def _headed_targets(self, columns: list[int]) -> list[int]:
        """Those with headings such as `target` or `y1`, if there are as many as the network has outputs."""
        headings = self._sheet.headings
        if not headings or "z" in headings:  # in x, y, z, y is a coordinate
            return []
        for pattern in _TARGET_HEADINGS:
            if found := [column for column in columns if re.fullmatch(pattern, headings[column])]:
                return found if len(found) == self._labels else []
        return []
