import csv
import io
import pickle
import subprocess
import sys
from datetime import date, datetime
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import itolab as il

DATA = Path(__file__).parents[2] / "shared" / "data"
NAN = np.nan
published = pytest.mark.skipif(not DATA.is_dir(), reason="needs the published files")


def read(text, *args, **options):
    return il.read_series(io.StringIO(text), *args, **options)


def assert_equal(found, expected):
    np.testing.assert_array_equal(found, expected)


@published
@pytest.mark.parametrize(
    ("name", "column", "rows", "gaps", "first", "last", "span", "unit"),
    [
        (
            "DTB3.csv",
            None,
            17188,
            725,
            1.33,
            1.54,
            (date(2019, 11, 20) - date(1954, 1, 4)).days / 365.25,
            "years",
        ),
        (
            "DGS10.csv",
            None,
            5515,
            228,
            4.23,
            4.08,
            (date(2026, 2, 20) - date(2005, 1, 3)).days / 365.25,
            "years",
        ),
        ("BBEX3.D.USD.EUR.BB.AC.000.csv", None, 8505, 2541, NAN, 1.0878, 8504 / 365.25, "years"),
        ("co2_mm_mlo.csv", "average", 798, 0, 315.71, 422.99, 2024.625 - 1958.2027, "years"),
        ("Nile.csv", None, 100, 0, 1120, 740, 99, None),
        ("NileMin.csv", None, 663, 0, 1157, 1097, 662, "years"),
        ("HE0435_Bonvin2016.rdb", "mag_A", 884, 0, -10.91666, -11.02485, 57447.03918 - 52863.883, "days"),
        ("NGRIP_10yr.csv", "Ca", 4985, 13, 241.2806, NAN, 49840, "years"),
        ("NGRIP_10yr.csv", "d18O", 4985, 10, NAN, -36.07, 49840, "years"),
        ("dsmts-001-01-mean.csv", None, 51, 0, 100, 60.65307, 50, None),
        ("dsmts-001-01-sd.csv", None, 51, 0, 0, 22.38677, 50, None),
        ("dsmts-002-01-mean.csv", None, 51, 0, 0, 9.93262, 50, None),
        ("dsmts-002-01-sd.csv", None, 51, 0, 0, 3.15160594, 50, None),
        ("dsmts-003-01-mean.csv", "P2", 51, 0, 0, 35.728851, 50, None),
        ("dsmts-003-01-sd.csv", "P", 51, 0, 0, 4.789331, 50, None),
        ("Irates.csv", "r1", 531, 0, 0.325, 5.677, None, None),
        ("JLT.csv", 0, 8, 0, 0.891, 0, None, None),
    ],
)
def test_published_files(name, column, rows, gaps, first, last, span, unit):
    series = il.read_series(DATA / name, column)
    assert (len(series), series.gaps, series.time_unit) == (rows, gaps, unit)
    assert_equal(series.x[[0, -1]], [first, last])
    assert (series.t is None) if span is None else np.ptp(series.t) == pytest.approx(span)


@published
def test_every_treasury_quote_keeps_its_date():
    with open(DATA / "DTB3.csv", newline="") as file:
        rows = [(datetime.fromisoformat(day), float(x)) for day, x in list(csv.reader(file))[1:] if x != "."]
    assert list(il.read_series(DATA / "DTB3.csv").to_pandas().dropna().items()) == rows


@published
def test_a_short_header_never_gives_another_columns_values():
    path = DATA / "co2_mm_mlo_2020.csv"
    with pytest.raises(ValueError, match=r"7 names .* line 53 has 8 fields"):
        il.read_series(path, "average")
    names = ["year", "month", "decimal date", "average", "trend", "ndays", "sdev", "unc"]
    assert il.read_series(path, "average", names=names).x[0] == 315.70


@published
@pytest.mark.parametrize(("column", "code"), [("ndays", -1), ("sdev", -9.99), ("unc", -0.99)])
def test_codes_for_unknown_values(column, code):
    with pytest.raises(ValueError, match=f"missing={code}"):
        il.read_series(DATA / "co2_mm_mlo.csv", column)
    assert np.nanmin(il.read_series(DATA / "co2_mm_mlo.csv", column, missing=code).x) >= 0


@published
def test_a_panel():
    with pytest.raises(ValueError, match="by="):
        il.read_series(DATA / "cav.csv", "state", time="years")
    patients = il.read_series(DATA / "cav.csv", "state", time="years", by="PTNUM")
    assert (len(patients), sum(map(len, patients.values()))) == (622, 2846)
    assert_equal(patients["100002"].x, [1, 1, 2, 2, 2, 3, 4])


ROWS = [
    (date(2024, 1, 5), 1234.5),
    (date(2024, 1, 30), NAN),
    (date(2024, 2, 2), -0.25),
    (date(2024, 2, 13), 7.0),
]


def table(separator=",", dates="%Y-%m-%d", gap="", number=str, rows=ROWS, header=("date", "rate")):
    cells = [(f"{day:{dates}}", gap if np.isnan(x) else number(x)) for day, x in rows]
    return "".join(separator.join(row) + "\n" for row in [header, *cells] if row)


def continental(x):
    return f"{x:,}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + table().replace("\n", "\r\n"),
        table().replace("\n", "\r"),
        table("\t", gap="."),
        table("|", gap="#N/A"),
        table("   ", gap="NA"),
        table(", ").replace("\n", ",\n"),
        table(";", "%d.%m.%Y", number=continental),
        table("\t", number=lambda x: continental(x).replace(".", "\u00a0").replace("-", "−")),
        table(number=lambda x: f'"{x:,}"'),
        table(number=lambda x: f'"{continental(x)}"'),
        table(number=lambda x: f"{x}%"),
        table(rows=ROWS[::-1]),
        table(header=()),
        '# a comment, with 3 commas, and a " mark,\n'
        + table().replace("\n2024-02-02", "\n# note\n\n2024-02-02"),
        "Rates, 2024\nExported,12.03.2024 10:00 Uhr\n\n" + table() + "Total,1241.25\nSource: a, b, c, d\n",
        table().replace("rate\n", "rate\n(day),(%)\n"),
        "#" + table(" ", gap="nan"),
        *(
            table(dates=form)
            for form in ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%Y%m%d", "%d %b %Y", "%d-%b-%y")
        ),
        *(
            table(dates=form)
            for form in ('"%B %d, %Y"', "%m/%d/%y", "%d/%m/%Y %H:%M", "%Y-%m-%dT01:00:00+01:00")
        ),
        table(dates="%Y,%m,%d", header=("Year", "Month", "Day", "rate")),
        table(" ", dates="%Y-%m-%d 00:00", gap=".", header=("date", "time", "rate")),
    ],
)
def test_spellings_of_one_table(text):
    series = read(text, time_unit="days")
    assert_equal(series.x, [x for _, x in ROWS])
    assert_equal(series.t, [0, 25, 28, 39])
    assert series.dates[0] == datetime(2024, 1, 5)
    assert series.columns in (("rate",), ("1",))


def test_a_workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    book.active.append(["About these data"])
    sheet = book.create_sheet("Daily")
    for row in [["Rates"], [], ["date", "rate"], *([day, None if np.isnan(x) else x] for day, x in ROWS)]:
        sheet.append(row)
    book.save(path := tmp_path / "rates.XLSX")
    series = il.read_series(path, time_unit="day")
    assert_equal([series.x, series.t], [[x for _, x in ROWS], [0, 25, 28, 39]])
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ValueError, match="sheet="):
        il.read_series(path)
    assert len(il.read_series(path, sheet="Daily")) == 4
    path.write_text("not a workbook")
    with pytest.raises(ValueError, match="cannot be read as a workbook"):
        il.read_series(path)


@pytest.mark.parametrize(
    ("text", "t", "x"),
    [
        ("x\n1\n\n3\nNA\n5\n", None, [1, NAN, 3, NAN, 5]),
        ("x\r\r\n1\r\r\n2\r\r\n4\r\r\n", None, [1, 2, 4]),
        ("note,x\na,1\n\nb,2\n,\nc,4\n", None, [1, 2, NAN, 4]),
        ("x\nNA\n2\n3\n", None, [NAN, 2, 3]),
        ("3.5\n1\n2\n", None, [3.5, 1, 2]),
        ("0 1\n0.5 3\n2 2\n", [0, 0.5, 2], [1, 3, 2]),
        (",0\n0,1.5\n1,2.5\n2,0.5\n", None, [1.5, 2.5, 0.5]),
        ('"x"\n"1" 4.5\n"2" 2.5\n"3" 0.5\n', None, [4.5, 2.5, 0.5]),
        ("T,time (s)\n20,1\n21,2\n22,4\n", [1, 2, 4], [20, 21, 22]),
        ("age (yr BP),x\n10,1\n20,2\n40,3\n", [-40, -20, -10], [3, 2, 1]),
        ("t,x\n1,1e-320\n2,0.00000000000000000012\n3,1D3\n", [1, 2, 3], [1e-320, 1.2e-19, 1000]),
        ("time,x\n09:30:00,1\n09:30:01.5,2\n", [34200, 34201.5], [1, 2]),
        ("t;x\n1;1,234\n2;2,345\n", [1, 2], [1.234, 2.345]),
        ("period,x\n2023Q4,1\n2024Q1,2\n", [0, 92 / 365.25], [1, 2]),
        ("p;x\nQ4 2023;1\nQ1 2024;2\n", [0, 92 / 365.25], [1, 2]),
        ("Year,Quarter,x\n2023,4,1\n2024,1,2\n", [0, 92 / 365.25], [1, 2]),
        ("Year,Month,x\n2023,Nov,1\n2023,Dec,2\n", [0, 30 / 365.25], [1, 2]),
        ("Date,x\n30 Sept 2024,1\n1 Oct 2024,2\n", [0, 1 / 365.25], [1, 2]),
        ("Range: 1954 to 2019\n\nDATE  VALUE\n1954-01-04  1\n1954-01-05  2\n", [0, 1 / 365.25], [1, 2]),
        ("date,x\n192612,1\n192701,2\n", [0, 31 / 365.25], [1, 2]),
        ("date,x\n30/12/68,1\n31/12/68,2\n01/01/69,3\n", [0, 1 / 365.25, 2 / 365.25], [1, 2, 3]),
    ],
)
def test_other_layouts(text, t, x):
    series = read(text)
    assert_equal(series.x, x)
    assert series.t is None if t is None else series.t == pytest.approx(t)


@pytest.mark.parametrize(
    ("text", "message", "fix", "x"),
    [
        (
            "d,x\n01/02/2024,1\n01/03/2024,2\n",
            "01 February 2024 or 02 January",
            {"date_format": "%d/%m/%Y"},
            [1, 2],
        ),
        ("date,x\n45300,1\n45301,2\n", "date_format='excel'", {"date_format": "excel"}, [1, 2]),
        ("t,a,b\n1,2,3\n2,4,5\n", "column='a'", {"column": "B"}, [3, 5]),
        ('t,x\n1,"1,234"\n2,987\n', "decimals or thousands", {"decimal": "."}, [1234, 987]),
        ("t;x\n1;1.234\n2;2.345\n", "decimals or thousands", {"decimal": ","}, [1234, 2345]),
        ("t,x\n1,1\n3,2\n2,3\n4,4\n", "line 4 has t = 2, after t = 3", {"sort": True}, [1, 3, 2, 4]),
        ("t,x\n1,1\n2,2\n2,3\n", "line 3 and line 4 have the same time", {"sort": True}, [1, 2, 3]),
        ("t,x\n1,about 5\n2,2\n3,3\n", "line 2 has 'about 5'", {"missing": "about 5"}, [NAN, 2, 3]),
        ("t,x\n1,1\n2,inf\n3,3\n", "line 3 has 'inf'", {"missing": "inf"}, [1, NAN, 3]),
        ("x\n1\n2\n-999\n3\n", "code for a gap", {"missing": []}, [1, 2, -999, 3]),
        ("depth,x\n1,5\n2,4\n4,6\n", "time=False", {"time": "depth"}, [5, 4, 6]),
        ("w,x\n2024-W01,1\n2024-W03,2\n", "may be a date", {"time": False}, [1, 2]),
        ("timestamp,x\n45300.5,1\n45301,2\n", "spreadsheet's date", {"time_unit": "seconds"}, [1, 2]),
        ("id,x\n1,5\n2,4\n5,6\n", "rows are missing", {"time": 0}, [5, 4, 6]),
        ("x\n1,5\n2,25\n", "1 name", {"separator": ";"}, [1.5, 2.25]),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(text, message, fix, x):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert_equal(read(text, **fix).x, x)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("date,rate\n", "no rows"),
        ("t,x\n1,\n2,.\n", "no column of values"),
        ("date,x\n2024-01-01,1\n2024-02-30,2\n", "line 3 has '2024-02-30'"),
        ("date,x\n2024-01-01,1\n,2\n2024-01-03,2\n", "line 3 .* but no time"),
        ("t a b\n1 2 3\n2 4\n3 5 6\n", "line 3 has 2 fields"),
        ("t,x\n" + "1,2\n" * 500 + "2,1,5\n" + "1,2\n" * 500, "line 502 has 3 fields"),
        ('t,x,note\n1,2,"a\n2,3,b\n', "never closed"),
        ("x\nabout 1.5\n2\n3\n", "line 2 has 'about 1.5'"),
        ("t,x\n#REF!,1\n2,3\n3,4\n", "line 2 has '#REF!'"),
        ("date,x\n2O24-01-01,1\n2024-01-02,3\n2024-01-03,4\n", "line 2 has '2O24"),
        ("t,x\n1,(2.5)\n2,3\n", r"line 2 has '\(2.5\)'"),
        ("t,x\n1,5%\n2,0.05\n", "line 2 has '5%'"),
    ],
    ids=range(13),
)
def test_faults_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_another_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_text("t,Höhe\n1,2\n2,3\n", "cp1252")
    with pytest.raises(ValueError, match=r"a\.csv: it is not UTF-8.*encoding="):
        il.read_series(path)
    assert il.read_series(path, encoding="cp1252").columns == ("Höhe",)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(-1e9, 1e9) | st.just(NAN), min_size=3, max_size=20).filter(
        lambda x: not np.isnan(x[1])
    ),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), (" ", "."), ("\t", ",")]),
    st.booleans(),
)
def test_what_pandas_writes_comes_back(values, marks, is_reversed):
    written = pd.Series(
        values, pd.date_range("1999-12-25", periods=len(values), freq="37h", name="when"), name="x"
    )
    text = written[:: -1 if is_reversed else 1].to_csv(sep=marks[0], decimal=marks[1], na_rep="NA")
    series = read(text, missing=[], decimal=marks[1])
    assert_equal(series.x, values)
    assert_equal(series.dates, written.index)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from([*',,;\t \n\n\n"#.-', "1", "23", "4.5", "2024-01-02", "3/4/05", "1:30", "t", "year"])
    )
)
def test_any_text_gives_a_series_or_a_message(pieces):
    try:
        outcome = read("".join(pieces))
    except ValueError as error:
        outcome = error
    assert repr(outcome).startswith(("TimeSeries", "ValueError('Cannot read", 'ValueError("Cannot read'))


def test_the_result_reports_pickles_and_plots():
    from matplotlib.figure import Figure

    series = pickle.loads(pickle.dumps(read(table(rows=ROWS[::-1]))))
    for fact in "3 values of rate", "years of 365.25 days", "first is at 2024-01-30", "newest row came first":
        assert fact in repr(series)
    ax = series.plot(Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("date", "rate")
    assert_equal(ax.lines[0].get_ydata(), np.asarray(series))


def test_reading_loads_only_pandas():
    code = (
        "import io, sys, itolab; itolab.read_series(io.StringIO('t,x\\n1,2\\n2,3'));"
        "assert not {'scipy', 'sympy', 'numba', 'llvmlite', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_single_column_says_how_it_read_empty_lines_and_units():
    series = read("depth\n(m)\n\n1.5\n2.5\n\n3.5\n4.5\n")
    assert_equal(series.x, [1.5, 2.5, NAN, 3.5, 4.5])
    assert series.columns == ("depth",)
    assert series.notes == (
        "left out line 2, as not data",
        "an empty line is a gap, which takes a step: line 6",
        "the empty line 3 is no gap, so the first value is at time 0",
    )


CELLS = ["1.5", " 2", "-3e2 ", ".", "", "NA", "1_0", "nan", "inf", "-", "x", "1" * 60, "0x1", "+.5", "1\t"]
DAYS = ["2020-02-30", "2020-03-01 10:00", "2020-03-01T10+01", "-020-03-01", "2020/03/01", "", "NaT"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(",;\t "),
    st.dictionaries(
        st.tuples(st.integers(0, 69), st.integers(0, 2)), st.sampled_from(CELLS + DAYS), max_size=3
    ),
)
def test_plain_rows_are_read_as_any_others_are(separator, slips):
    days = pd.date_range("2019-12-01", periods=70).strftime("%Y-%m-%d")
    rows = [
        [slips.get((i, j), cell) for j, cell in enumerate([day, f"{i / 8}", "7"])]
        for i, day in enumerate(days)
    ]

    def outcome():
        text = "\n".join(map(separator.join, [["date", "x", "n"], *rows]))
        try:
            series = il.read_series(io.StringIO(text), "x")
        except ValueError as error:
            return str(error)
        return str(series), series.x.tobytes(), np.asarray(series.t, float).tobytes()

    with mock.patch("itolab.io.layout.plain_fields", return_value=None):
        expected = outcome()
    assert outcome() == expected
