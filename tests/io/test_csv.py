"""Tests of `read_table` on delimited text: dialects, encodings, headers and parse errors."""

import bz2
import gzip
import lzma
import signal
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ppcrs._io import stream
from ppcrs.datasets import read_table

BASE_CSV = "größe,b,label\n1.5,2,007\n3,-4e1,NA\n5,6,é\n"

CSV_VARIANTS = {
    "base": BASE_CSV,
    "semicolons": BASE_CSV.replace(",", ";"),
    "tabs": BASE_CSV.replace(",", "\t"),
    "padded": BASE_CSV.replace(",", " , "),
    "quoted": '"' + BASE_CSV.replace(",", '","').replace("\n", '"\n"')[:-1],
    "windows": BASE_CSV.replace("\n", "\r\n").encode("cp1252"),
    "bom": BASE_CSV.encode("utf-8-sig"),
    "utf-16": BASE_CSV.encode("utf-16"),
    "empty rows": BASE_CSV.replace("\n", "\n\n,,\n"),
    "title": "My table\n\n" + BASE_CSV,
    "year as title": "2020\n" + BASE_CSV,
    "title with a comma": "My data, 2020\n" + BASE_CSV,
    "padded quotes": BASE_CSV.replace("007", '  "007" ')
    .replace("NA", '\t"NA"')
    .replace("b,", '"b" ,'),
    "padded title": "My table,,\n,,\n" + BASE_CSV,
    "trailing separator": BASE_CSV.replace("\n", ",\n"),
    "label first, upper case": "CLASS,größe,b\n007,1.5,2\nNA,3,-4e1\né,5,6\n",
    "decimal commas": BASE_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": BASE_CSV.replace("1.5", '"1,5"'),
    "spaces": BASE_CSV.replace(",", "   ").replace("\n", "\n ").strip(),
    "carriage returns": BASE_CSV.replace("\n", "\r"),
    "an empty first column": "".join(f",{line}\n" for line in BASE_CSV.split()),
    "Excel sep directive": "sep=;\n" + BASE_CSV.replace(",", ";"),
    **{module.__name__: module.compress(BASE_CSV.encode()) for module in (bz2, gzip, lzma)},
}


@pytest.mark.parametrize("contents", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
@pytest.mark.filterwarnings("ignore:passed over")
def test_csv_dialect_and_encoding_variants_give_same_table(read_from_text, contents):
    X, y = read_from_text(contents)
    assert X.to_dict("list") == {"größe": [1.5, 3, 5], "b": [2, -40, 6]}
    assert y.tolist() == ["007", "NA", "é"]


def test_headerless_gzip_file_accepts_label_and_ignore_by_index(read_from_text):
    X, y = read_from_text(
        gzip.compress(b"1,10,.5,7\n2,11,.25,8\n"), "t.csv.gz", label=0, ignore=[-3]
    )
    assert (X.to_dict("list"), y.tolist()) == ({0: [0.5, 0.25], 1: [7, 8]}, [1, 2])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is empty"),
        ("a,b,label\n", "no rows of data"),
        ("a\n1\n2\n", "needs features and a label"),
        (
            BASE_CSV + "\n7,eight,x\n",
            r"row 4 \(line 6\), column 'b': 'eight' is not a finite number",
        ),
        (
            "T\r\n\r\n" + BASE_CSV.replace("\n", "\r\n") + "7,8\r\n",
            r"row 4 \(line 7\): .* this row has 2",
        ),
        (BASE_CSV + "7,8,5,x\n", "row 4 .*has 3 columns, but this row has 4"),
        ("2020\n1,2,x\n3,4,y\n", "row 1 .*row has 1"),
        ("x,1\ny,1,2,3\nx,4,5,6\n", "row 1 .*row has 2"),
        (BASE_CSV + "7,1e999,x\n", "'1e999' is not a finite number"),
        (BASE_CSV + "7,1_0,x\n", "'1_0' is not a finite number"),
        ("a,label\n5%,x\n7,y\n", "'5%' is not a finite number"),
        ("a,label\n$5,x\n€7.50,y\n", r"'€7.50' is not an amount in \$"),
        ("1,oops,a\n3,4,b\n5,6,c", "header or data.*'oops' in column 1 is not a number"),
        ("oops,a\n3,b\n5,a", "header or data.*'oops' in column 0 is not a number"),
        ("400,410,species\n.1,.2,a\n.3,.4,b\n", "header or data.*'species'"),
        ("0,1,species\n" + "1,2,a\n3,4,b\n" * 2, "header or data.*'species'"),
        (
            "0,1,2,3,4\n" + "5,5,5,5,0\n6,6,6,6,1\n",
            "header or data: its fields are consecutive integers",
        ),
        ("land,2019,2020,2021,2022\nx,5,5,5,0\ny,6,6,6,1\n", "its fields are consecutive integers"),
        ("7,7,7\n" + "1,5,0\n3,2,1\n" * 10, "no other row has the label '7'"),
        ("a,label\n1,x\n2,y\n3,Total\n", "'Total' in column 'label', so it may be a summary"),
        (
            "a,label\n" + "".join(f"{'-' if row % 2 else row},{row % 3}\n" for row in range(40)),
            "'-' is not",
        ),
        ("a,label\n" + "".join(f"{row} kg,{row % 3}\n" for row in range(40)), "'0 kg' is not"),
        (
            "a;label\n" + "1;x\n" * 300_000 + "1,200;y\n",
            "'1,200' is not a finite number, unless the decimal parameter",
        ),
        ("1,a;b\n2,c;d\n", "separator of .* is ambiguous.*the sep parameter"),
        (
            "a;label\n1,500;x\n2;y\n",
            "'1,500' may have decimals or thousands.*the decimal parameter",
        ),
        ("a;label\n1.500;x\n2;y\n", "'1.500' may have decimals or thousands"),
        (
            "a;b;label\n1,5;0.5;x\n2,5;0.5;y\n3,5;;y",
            "'0.5' is not a finite number, unless the decimal parameter",
        ),
        ("red,a\nblue,b\n", "all fields are text, and 2 rows are too few"),
        ("a,a,label\n1,2,x\n", "more than one column named 'a'"),
        ("a,label\n1,\n2,?\n", "no labels in column 'label'"),
        (
            "".join(f"{row % 2},{row}\n" for row in range(50)),
            "50 values in 50 rows.*the label parameter",
        ),
        (
            "".join(f"{row % 2},{row % 15}.5\n" for row in range(150)),
            "15 values.*the label parameter",
        ),
        ("1,2,x\n3,4,x\n", "one value.*the label parameter"),
        (bytes(range(256)) * 4, "not text.*the encoding parameter"),
        (gzip.compress(BASE_CSV.encode())[:-9], "cannot read .*end-of-stream"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_malformed_or_ambiguous_csv_raises_error_with_cause(read_from_text, contents, message):
    with pytest.raises(ValueError, match=message):
        read_from_text(contents)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ('a,label,note\n1,x,ok\n2,y,"big\n3,x,ok\n4,y,ok\n', "line 3: a quote does not close"),
        ('a,label,note\n1,x,"big\n2,y,"small\n3,x,ok\n', "line 2: a quote does not close"),
        ("a,b,c,label,note\n1,2,3,0,1\n3,4,1,0", "row 2 .*row has 4"),
    ],
)
def test_malformed_record_is_detected_in_ignored_column(read_from_text, contents, message):
    with pytest.raises(ValueError, match=message):
        read_from_text(contents, ignore="note")


@pytest.mark.parametrize("options", [{"label": "species"}, {"ignore": "420"}])
def test_column_name_in_option_identifies_numeric_header(read_from_text, options):
    X, y = read_from_text("400,410,420,species\n.1,.2,.3,a\n.4,.5,.6,b\n", **options)
    assert (X["400"].tolist(), y.tolist()) == ([0.1, 0.4], ["a", "b"])


def test_column_index_in_option_does_not_identify_header(read_from_text):
    assert read_from_text("0,1,2\n1,3,4\n", label="0")[1].tolist() == [0, 1]


def test_commas_in_tsv_field_are_not_separators(read_from_text):
    X, y = read_from_text("name\tx\tlabel\nSmith, J, Jr, X\t1\ta\nDoe, K, Sr, Y\t2\tb", ignore=0)
    assert (X.to_dict("list"), y.tolist()) == ({"x": [1, 2]}, ["a", "b"])


@pytest.mark.parametrize("label", ["0", "-12", str(2**63 - 1), str(-(2**63))])
def test_canonical_integer_labels_are_parsed_as_integers(read_from_text, label):
    assert read_from_text(f"a,label\n0.5,1\n1.5,{label}\n")[1].tolist() == [1, int(label)]


@pytest.mark.parametrize("label", ["-0", "+2", "02", "2.0", "1_0", "\u0662", str(2**63), "9" * 30])
def test_noncanonical_or_overflowing_integer_labels_stay_strings(read_from_text, label):
    assert read_from_text(f"a,label\n0.5,1\n1.5,{label}\n")[1].tolist() == ["1", label]


def test_quoted_labels_preserve_separators_quotes_and_newlines(read_from_text):
    labels = ['a, "b" , c', "two\nlines", "it's"]
    contents = pd.DataFrame({"x": range(3), "label": labels}).to_csv(index=False)
    assert read_from_text(contents)[1].tolist() == labels


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("label", ["é", "€"])
def test_encoding_is_detected_with_many_non_ascii_characters(read_from_text, encoding, label):
    contents = "a,b,label\n" + f"1,2,{label}\n3,4,à\n" * 30
    assert read_from_text(contents.encode(encoding))[1].tolist() == [label, "à"] * 30


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "n_columns"), [(10, 4000), (5000, 32)])
def test_peak_memory_of_read_table_is_proportional_to_file_size(read_from_text, n_rows, n_columns):
    contents = ("0.125," * n_columns + "x\n" + "0.125," * n_columns + "y\n") * (n_rows // 2)
    tracemalloc.start()
    try:
        assert read_from_text(contents)[0].shape == (n_rows, n_columns)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000 + 6 * len(contents)
    finally:
        tracemalloc.stop()


def test_ctrl_c_during_read_table_raises_keyboard_interrupt(read_from_text, tmp_path):
    read_from_text("1,2,x\n3,4,y\n" * 50_000, "t.csv")

    def read_until_interrupted():
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        for _ in range(100):
            read_table(tmp_path / "t.csv")

    # A process started in the background inherits an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            read_until_interrupted()
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize(
    ("contents", "options", "expected"),
    [
        ("1,a;b\n2,c;d\n", {"sep": ";", "header": False}, ["1,a", "2,c"]),
        ("a;label\n1,500;x\n2;y\n", {"decimal": ","}, [1.5, 2]),
        ("a;label\n1,500;x\n2;y\n", {"decimal": "."}, [1500, 2]),
        ("a;label\n1.500;x\n2,5;y\n", {}, [1500, 2.5]),
        ("a,label\nč,x\nř,y\n".encode("cp1250"), {"encoding": "cp1250"}, ["č", "ř"]),
        ('made,by,"me\n\nx,y,z\na,label\n1,x\n2,y', {"skip_rows": 3}, [1, 2]),
        ("400,kind\n1,a\n2,b\n", {"header": True}, [1, 2]),
        ("red,a\nblue,b\n", {"header": False}, ["red", "blue"]),
        ("a,label\n007,x\n7,y\n", {"categorical": "a"}, ["007", "7"]),
    ],
)
def test_explicit_read_options_resolve_ambiguous_csv(read_from_text, contents, options, expected):
    assert read_from_text(contents, **options)[0].iloc[:, 0].tolist() == expected


@pytest.mark.parametrize("first_row", ["?,?,?,red,a", ",,,red,a", "NA,2,,,a"])
def test_first_row_with_missing_values_is_not_header(read_from_text, first_row):
    assert read_from_text(f"{first_row}\n1,2,3,red,a\n4,5,6,blue,b\n7,8,9,red,b\n")[
        1
    ].tolist() == list("aabb")


def test_all_text_table_has_header_if_first_row_values_do_not_recur(read_from_text):
    rows = "red,big,a\nblue,big,b\nred,small,a\n" * 3
    assert (len(read_from_text(rows)[1]), read_from_text("colour,size,kind\n" + rows)[1].name) == (
        9,
        "kind",
    )


@pytest.mark.parametrize(
    "contents",
    [
        ",0,1,2\n0,5.5,3,0\n1,6.5,9,1\n",
        '"a" "b" "y"\n"1" 5.5 3 0\n"2" 6.5 9 1\n',
        "'ID','a','b','y'\n'1','5.5','3','0'\n'2','6.5','9','1'\n",
    ],
)
def test_row_names_written_by_pandas_or_r_are_dropped(read_from_text, contents):
    with pytest.warns(UserWarning, match="row id"):
        X, y = read_from_text(contents)
    assert (X.to_numpy().tolist(), y.tolist()) == ([[5.5, 3], [6.5, 9]], [0, 1])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.floats(allow_infinity=False), st.text('aé€ ,;"\n', max_size=5)), max_size=30
    ),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_csv_written_by_pandas_round_trips_across_block_boundaries(
    read_from_text, monkeypatch, rows, sep, encoding, line_terminator
):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 64)
    monkeypatch.setattr("ppcrs._io.delimited._MAX_HEAD_RECORDS", 2)
    # The words of the first label identify cp1252. The random ones could be of any code page.
    frame = pd.DataFrame(
        [(0.5, "<déjà payé €>"), *((x, f"<{text}>") for x, text in rows)], columns=["x", "label"]
    )
    X, y = read_from_text(
        frame.to_csv(sep=sep, index=False, lineterminator=line_terminator).encode(encoding), sep=sep
    )
    np.testing.assert_array_equal(X["x"], frame["x"])
    assert y.tolist() == frame["label"].tolist()


@pytest.mark.parametrize("values", [[1e308, 0.5], [*[5e307] * 30, 1.7e308]], ids=["product", "sum"])
def test_summary_row_check_does_not_warn_of_overflow(read_from_text, values):
    frame = pd.DataFrame({"x": values, "label": np.arange(len(values)) % 2})
    assert read_from_text(frame.to_csv(index=False))[0]["x"].tolist() == values


def test_non_ascii_character_and_parse_errors_are_detected_in_late_block(read_from_text):
    rows = "x,label\n" + "1.25,abc\n\n" * 300_000
    assert read_from_text((rows + "2,é\n").encode("cp1252"))[1].iloc[-1] == "é"
    with pytest.raises(ValueError, match=r"row 300001 \(line 600002\), column 'x': 'two'"):
        read_from_text(rows + "two,b\n")
    with pytest.raises(ValueError, match=r"row 300001 \(line 600002\): a quote does not close"):
        read_from_text(rows + '2,"b\n3,c\n')


def make_csv(labels):
    """Return a CSV of 120 rows whose label column cycles through `labels`."""
    return "a,b,label\n" + "".join(
        f"{index / 8},{index % 7},{labels[index % len(labels)]}\n" for index in range(120)
    )


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", "да нет"),
        ("koi8-r", "Москва Казань"),
        ("cp1250", "Łódź Kraków Gdańsk"),
        ("cp1250", "červená modrá"),
        ("cp1253", "Αθήνα Πάτρα"),
        ("cp1254", "İstanbul Muğla Eskişehir"),
        ("gbk", "男 女"),
        ("big5", "台北 高雄"),
        ("shift_jis", "東京 さっぽろ"),
        ("euc-kr", "서울 부산"),
    ],
)
def test_non_western_code_page_requires_encoding_parameter(read_from_text, encoding, labels):
    contents = make_csv(labels.split()).encode(encoding)
    with pytest.raises(ValueError, match="the encoding parameter"):
        read_from_text(contents)
    assert set(read_from_text(contents, encoding=encoding)[1]) == set(labels.split())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "labels",
    ["Köln Gießen", "España Cádiz", "Tromsø Bærum", "Hélène Noël", "£5 £7", "°C µg/m³", "café thé"],
)
def test_western_european_encoding_is_detected(read_from_text, encoding, labels):
    assert set(read_from_text(make_csv(labels.split()).encode(encoding))[1]) == set(labels.split())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a", "é", "男", "Øl", '"a"', "1"])
def test_byte_order_mark_determines_encoding(read_from_text, encoding, name):
    X, y = read_from_text(f"{name},label\n1,Üß\n2,女\n".encode(encoding))
    assert (list(X), y.tolist()) == ([name.strip('"')], ["Üß", "女"])


def test_first_multibyte_character_may_span_block_boundary(read_from_text, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_BYTES", len("a,label\n1,x\n2,") + 1)
    assert read_from_text("a,label\n1,x\n2,é\n")[1].tolist() == ["x", "é"]
