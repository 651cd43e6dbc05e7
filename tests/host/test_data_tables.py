"""Columns are matched by heading and labels by name, and what is ambiguous is refused."""

import numpy as np
import pytest
import torch
from data_checks import load, taking, whole
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import TensorDataset

from gradchain.host.data import DataOptions
from gradchain.host.data.inputs import load_inputs
from gradchain.hwgen.graph import Dense, Network
from gradchain.hwgen.support.errors import InputError

CLASSES = taking(2, 1, 1)


def regressor(inputs=2, outputs=1):
    return Network("net", (inputs, 1, 1), (Dense("fc", outputs),), "mse")


VALUE = regressor()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Writes a table in which | ends a line."""
    folder = tmp_path_factory.mktemp("tables")

    def save(text, name="set.csv"):
        (folder / name).write_text(text.replace("|", "\n") + "\n", encoding="utf-8")
        return folder / name

    return save


def rows(samples):
    return np.column_stack([samples.images.reshape(len(samples), -1), samples.labels]).tolist()


def inputs(path, columns, network=VALUE):
    found = load_inputs(path, network, DataOptions(), columns)
    return found.take(np.arange(len(found))).reshape(len(found), -1).tolist()


@pytest.mark.parametrize(
    ("network", "text", "expected"),
    [
        (VALUE, "y,a,b|7,5,6", [[5, 6, 7]]),
        (VALUE, "x,target,y|5,7,6", [[5, 6, 7]]),
        (VALUE, "# target,a,b|7,5,6", [[5, 6, 7]]),
        (VALUE, "# made today|# a,b,target|1,2,3|9,2,4", [[1, 2, 3], [9, 2, 4]]),
        (VALUE, "Prices,,|,,|a,b,target|5,6,7|,,|6,7,8", [[5, 6, 7], [6, 7, 8]]),
        (VALUE, "2019,2020,target|5,6,7", [[5, 6, 7]]),
        (VALUE, ",0,1,target|0,5,1,7", [[5, 1, 7]]),
        (VALUE, "1,2,3|4,5,6", [[1, 2, 3], [4, 5, 6]]),
        (VALUE, "a;b;target|950;1,200;0,5", [[950, 1.2, 0.5]]),
        (VALUE, "a;b;target|950;1;2|1.200;2;0.5", [[950, 1, 2], [1.2, 2, 0.5]]),
        (VALUE, "a,b,target|1.200,2.000,3|1.414,2.500,3.125", [[1.2, 2, 3], [1.414, 2.5, 3.125]]),
        (CLASSES, "x,y,kind|0.5,1.5,2|0.5,1,0", [[0.5, 1.5, 2], [0.5, 1, 0]]),
        (CLASSES, "x,y,kind|5,1,b|5,0,a", [[5, 1, 1], [5, 0, 0]]),
        (CLASSES, "category,size,species|1,5,b|2,6,a", [[1, 5, 1], [2, 6, 0]]),
        (CLASSES, "sex,age,class|1,50,2|0,60,0", [[1, 50, 2], [0, 60, 0]]),
        (CLASSES, "5,1,target|6,1,decoy|7,1,target", [[5, 1, 1], [6, 1, 0], [7, 1, 1]]),
        (CLASSES, "#1,5,1|#2,6,1", [[5, 1, 0], [6, 1, 1]]),
    ],
)
def test_a_table_with_one_sensible_reading(saved, network, text, expected):
    assert rows(whole(load(saved(text), network))[0]) == expected


@pytest.mark.parametrize(
    ("network", "text", "message"),
    [
        (VALUE, "x,y,temperature|1,2,3", "'y' and the last, 'temperature', both could"),
        (VALUE, "output,speed,cost|1,2,3", "'output' and the last, 'cost'"),
        (VALUE, "price,area,rooms|1,2,3", "no heading says so"),
        (VALUE, "x,y,z|5,6,7", "no heading says so"),
        (regressor(3, 2), "x1,y1,x2,y2,length|1,2,3,4,5", "'y1' and the last, 'length'"),
        (VALUE, "target1,target2,a|1,2,3", "takes 1, and not 'target1', 'target2'"),
        (CLASSES, "class,age,survived|2,30,1|1,40,0", "'class' and the last, 'survived'"),
        (CLASSES, "label,a,target|2,30,1", "takes 1, and not 'label', 'target'"),
        (VALUE, ",a,target|0,2,3", "has 2 columns of data"),
        (VALUE, "0,1,2|0.5,0.1,3", "line 1 counts up from 0"),
        (regressor(3), "400,410,420,430|0.5,0.1,3,2", "line 1 counts up from 400"),
        (VALUE, "7,3,price|0.5,0.1,3", "line 1, column 3 holds 'price'"),
        (CLASSES, "cat,,|dog,5,6|cat,5,7", "line 1, column 2 holds ''"),
        (CLASSES, "n/a,n/a,cat|5,6,dog", "line 1, column 1 holds 'n/a'"),
        (CLASSES, 'a,b,label|1,2,"cat|3,4,dog', "is damaged"),
        (VALUE, '"1,200","2,300",4|950,3,5', "line 1, column 1 holds '1,200'"),
        (
            VALUE,
            "a;b;target|1.200;3;4|2.350;3;5",
            "thousands separators or decimals: line 2, column 1 holds '1.200'",
        ),
        (VALUE, "a;b;target|1;3;950|2;3;1,537", "thousands separators or decimals: line 3, column 3"),
        (VALUE, "a\tb\ttarget|95\t3\t4|1.200\t3\t5", "thousands separators or decimals"),
        (VALUE, "a,b,target|950,3,4|1.234,3,5", "thousands separators or decimals"),
    ],
)
def test_a_table_with_two_readings_is_refused(saved, network, text, message):
    with pytest.raises(InputError, match=message):
        load(saved(text), network)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.permutations(range(5)), st.sampled_from(",;\t"))
def test_later_tables_may_have_their_columns_in_any_order(saved, order, delimiter):
    lines = (["A", "b ", "target1", "target2", "note"], ["1", "2", "3", "4", "new"], ["5", "6", "7", "8", ""])
    later = saved("|".join(delimiter.join(line[at] for at in order) for line in lines), "test.csv")
    train, network = saved("a,b,target1,target2|0,0,0,0", "train.csv"), regressor(2, 2)
    for data in (load(train, network, later), load((train, later), network), load(train.parent, network)):
        assert rows(whole(data)[1]) == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert inputs(later, data.columns, network) == [[1, 2], [5, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("B (m),A (m),target|1,5,3", r"no column 'a', which training had. Its headings are 'b \(m\)'"),
        ("1,5,3", "no column 'a', which training had. Its headings are missing"),
        ("a,b,a,target|1,5,3,4", "no way to tell the column 'a'"),
        ("a,b,target|1,3", "line 2 has 2 columns"),
    ],
)
def test_a_later_table_is_never_read_by_position(saved, text, message):
    later = saved(text, "later.csv")
    with pytest.raises(InputError, match=message):
        load(saved("a,b,target|1,2,3"), VALUE, later)
    with pytest.raises(InputError, match=message):
        inputs(later, ("a", "b"))


def test_a_test_table_without_headings_has_its_labels_at_the_same_end(saved):
    data = load(saved("2,7,9|1,8,9"), CLASSES, saved("1,5,0|1,6,2", "later.csv"))
    assert rows(whole(data)[1]) == [[5, 0, 1], [6, 2, 1]]


def test_a_heading_is_not_a_class(saved):
    path = saved("7,3,kind|5,4,0|6,4,1")
    assert rows(whole(load(path, CLASSES, label_column="kind"))[0]) == [[5, 4, 0], [6, 4, 1]]
    with pytest.raises(InputError, match="headings that are numbers"):
        load(path, CLASSES, label_column="last")


def test_no_input_is_dropped_or_shifted(saved):
    assert inputs(saved("a,b||1,2||3,4|,|,"), ("a", "b")) == [[1, 2], [3, 4]]
    assert inputs(saved("Title|X|1|3|"), ("x",), regressor(1)) == [[1], [3]]
    assert inputs(saved("0.5,2,9|3,4,9"), ()) == [[0.5, 2], [3, 4]]
    for text, columns, width, message in (
        ("a,b|1,2|,|3,4", ("a", "b"), 2, "line 3 is empty"),
        ("x|1||3", ("x",), 1, "line 3 is empty"),
        ("n/a|1|3", (), 1, "line 1, column 1 holds 'n/a'"),
        ("other|1|3", ("x",), 1, "no column 'x'"),
        ("0,5,2|1,4,9", (), 2, "has 3 columns of data"),
        ("key,a,b|7.5,5,2", (), 2, "cannot tell which column"),
    ):
        with pytest.raises(InputError, match=message):
            inputs(saved(text), columns, regressor(width))


@pytest.mark.parametrize("spelling", ["{}", "{:03}"])
def test_numbered_classes_are_matched_by_name(tmp_path, spelling):
    network, numbers = taking(1, 2, 2, classes=12), np.arange(12)
    images, names = (
        np.repeat(numbers, 4).reshape(12, 2, 2).astype(np.uint8),
        list(map(spelling.format, numbers)),
    )
    for name, image in zip(names, images, strict=True):
        (tmp_path / "set" / name).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / "set" / name / "1.png")
    table = tmp_path / "test.csv"
    table.write_text("Width,ClassId,Path\n" + "".join(f"2,{int(name)},set/{name}/1.png\n" for name in names))
    as_image_folder = TensorDataset(
        torch.tensor(images), torch.tensor([sorted(names).index(n) for n in names])
    )
    as_image_folder.classes = sorted(names)
    sources = (tmp_path / "set", table, (images, numbers), (images, np.eye(12)), as_image_folder)
    for train in sources:
        for test in sources:
            data = load(train, network, test)
            for part in whole(data):
                found = [int((data.class_names or numbers)[label]) for label in part.labels]
                assert found == part.images[:, 0, 0, 0].tolist()


def test_numbers_do_not_stand_for_named_classes():
    x = np.zeros((2, 2))
    with pytest.raises(InputError, match=r"has the class '1', which is not among .*'cat', 'dog'"):
        load((x, ["dog", "cat"], x, [1, 0]), CLASSES)
    named = TensorDataset(torch.zeros(2, 2), torch.tensor([0, 1]))
    named.classes = ["dog", "cat"]  # its labels are numbers already, and so may the test set's be
    for labels in ([1, 0], ["cat", "dog"]):
        assert whole(load(named, CLASSES, (x, labels)))[1].labels.tolist() == [1, 0]
