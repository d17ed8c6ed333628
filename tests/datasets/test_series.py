import numpy as np
import pytest

from tfrl.errors import InputError
from tfrl.forecasting.reading import read_series

pytestmark = pytest.mark.quick


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        path = tmp_path / "power.csv"
        path.write_text(text, encoding=encoding)
        return read_series(path, "Load")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "Date,Load,Wind\n2020-01-01,1069.1,\n,,\n2020-01-02,7,calm\n",
        "Load\nDate;load;Wind\n1.1.2020;1.069,1;\n2.1.2020;7;3\n",
        "Date,Load\n2020-01-01,1069.1\n2020-01-02,7\nTotal,1076.1\n",
        "Load\n1069,1\n7\n\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*as a summary")
def test_one_column_is_read_whatever_the_others_hold(read, text):
    series = read(text)
    assert series.dtype == np.float64
    assert series.tolist() == [1069.1, 7]


def test_another_encoding_in_other_columns_does_no_harm(read):
    assert read("Städte,Load\nKöln,2\n", encoding="cp1252").tolist() == [2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Day,Load\n1,5\n\n2,\n", "'Load', row 4: the value is missing"),
        ("Day,Load\n1,5\n2,high\n", "'Load', row 3: 'high' is not a number"),
        ("Day,Load\n1,inf\n", "row 2: inf is not finite"),
        ('Day,Load\n1,"1,234"\n', "row 2: '1,234'.*thousands"),
        ("Day,Lode\n1,5\n", '`column="Load"`.*Day, Lode'),
        ("Load\n1\n2\n\n4\n", "row 4: the row is empty"),
        ("Day,Load\n1,1\n2,2\n,\n4,4\n", "row 4: the row is empty"),
        ("Load\n5\n6\n7\n18\n", "row 5: the value is the sum"),
        ("Date,Load\n2020-01-02,1\n2020-01-01,2\n2020-01-02,3\n", "row 3: time goes back"),
        ("Date,Load\n01/02/2020,1\n02/01/2020,2\n", "day or the month first"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("Tag;Load\n03.01.2020;7\n02.01.2020;6\n01.01.2020;5\n", "sorted by 'Tag'"),
        ("Month,Load\n1950-01,7\n1949-11,5\n1949-12,6\n", "sorted by 'Month'"),
        ("When,Load\n1/1/00,7\n12/31/99,6\n12/30/99,5\n", "sorted by 'When'"),
        ("Month,Load\nJan-01,7\nDec-00,6\nNov-00,5\n", "sorted by 'Month'"),
        ("Year,Load\n2003,7\n2002,6\n2001,5\n", "sorted by 'Year'"),
        ("Shop,Load\nA,5\nA,6\nA,7\nSumme,18\n", "'Summe', was left out"),
        ("Date,Load\n2020-01-01,5\n2020-01-02,6\n2020-01-03,7\n\n,18\n", "left out"),
        ("Date,Load\n2020-01-01,5\n2020-01-02,6\n2020-01-03,7\nMittel,6\n", "left out"),
        ("Date,Load\n2020-01-01,5\n2020-01-02,6\n2020-01-09,7\n", "1 gaps"),
    ],
)
def test_the_oldest_value_comes_first_and_a_total_is_no_value(read, text, warning):
    with pytest.warns(UserWarning, match=warning):
        assert read(text).tolist() == [5, 6, 7]
