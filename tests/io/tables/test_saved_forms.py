"""One table, saved in the ways in which people and programs save it."""

import bz2
import gzip
import io
import lzma
import unicodedata
import zipfile

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from flowmoth.core.schema import Feature, FeatureSpec, ReadOptions
from flowmoth.errors import InputError
from flowmoth.io.tables.reader import frame_batch

HEADER = ["duration", "Flow Bytes", "service", "Label"]
ROWS = [
    [0.5, 7808, "http", "BENIGN"],
    [12.25, 1234567, "télé", "Web Attack \u2013 XSS"],
    [-3.125, 40, "http", "BENIGN"],
    [1e-12, 0, "dns", "DoS"],
    [7.75, 512, "dns", "DoS"],
]
SPEC = FeatureSpec((Feature("duration"), Feature("Flow Bytes"), Feature("service", "category")))


def text(separator=",", cell=str, header=HEADER, end="\n"):
    rows = [header, *([cell(value) for value in row] for row in ROWS)]
    return "".join(separator.join(row) + end for row in rows)


def grouped(thousands, mark):
    def cell(value):
        if isinstance(value, str):
            return value
        return f"{value:,}".translate(str.maketrans({",": thousands, ".": mark}))

    return cell


def with_line(position, line):
    lines = text().splitlines(keepends=True)
    return "".join([*lines[:position], line, *lines[position:]])


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/flows.csv", content)
        archive.writestr("__MACOSX/export/._flows.csv", b"\0\5\26\7")
    return buffer.getvalue()


def workbook(top=0, left=0, cell=lambda value: value, notes=False):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        if notes:
            book.add_worksheet("Notes").write(0, 0, "Exported on Monday")
        sheet = book.add_worksheet("Flows")
        if top:
            sheet.write(0, 0, "Flows at the gateway")
        for number, row in enumerate([HEADER, *ROWS]):
            sheet.write_row(top + number, left, [cell(value) for value in row])
    return buffer.getvalue()


def frame():
    return pl.DataFrame(ROWS, schema=HEADER, orient="row")


def parquet(table):
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


ARFF = """% A comment
@RELATION flows
@attribute 'duration' real
@attribute "Flow Bytes" numeric
@attribute service {http, dns, 'télé'}
@attribute Label {BENIGN, DoS}
@data
""" + "".join(f"{a},{b},{c},'{d}'\n% Another\n" for a, b, c, d in ROWS)

FORMS = {
    "plain": text(),
    "byte-order mark": text().encode("utf-8-sig"),
    "UTF-16": text("\t", end="\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + text()).encode("utf-16-be"),
    "Windows-1252": text(end="\r\n").encode("cp1252"),
    "replacement character": text().replace("\u2013", "\ufffd"),
    "decomposed accents": unicodedata.normalize("NFD", text()),
    "full-width characters": text().replace("7.75", "\uff17.75").replace("DoS", "\uff24oS"),
    "padded with NUL": text().replace("http", "http\0\0"),
    "old Mac line ends": text(end="\r"),
    "doubled carriage returns": text(end="\r\r\n"),
    "no last line end": text().rstrip(),
    "DOS end mark": text() + "\x1a",
    "tabs": text("\t"),
    "bars": text("|"),
    "runs of spaces": text(
        "   ", lambda value: f'"{value}"', ["duration", "Flow_Bytes", "service", "Label"]
    ),
    "spaces after commas": text(", "),
    "all quoted": text(cell=lambda value: f'"{value}"'),
    "decimal commas": text(";", grouped("", ",")),
    "quoted decimal commas": text(cell=lambda value: f'"{grouped("", ",")(value)}"'),
    "thousands points": text(";", grouped(".", ",")),
    "thousands commas": text("\t", grouped(",", ".")),
    "thousands spaces": text(";", grouped("\u202f", ",")),
    "thousands apostrophes": text(";", grouped("'", ".")),
    "typographic minus": text().replace("-3", "\u22123"),
    "negative in brackets": text().replace("-3.125", "(3.125)"),
    "trailing minus": text().replace("-3.125", "3.125-"),
    "trailing separator": text(end=",\n"),
    "names in another case": text(header=[" DURATION", " flow_bytes ", "Service", " label"]),
    "columns reversed": frame()[:, ::-1].write_csv(),
    "separator hint": "sep=;\n" + text(";"),
    "title rows": "Flows at the gateway,,,\nExported: 3 May, 10:00\n\n" + text(),
    "PowerShell type line": "#TYPE System.Management.Automation.PSCustomObject\n" + text(),
    "commented header": "# " + text(),
    "row of groups": with_line(0, "Size,Size,Kind,Kind\n"),
    "row of units": with_line(1, "s,bytes,,\n"),
    "row of no units": with_line(1, "-,-,,\n"),
    "blank rows": with_line(3, "\n   \n,,,\n") + "\n,,,\n",
    "header repeated": with_line(3, ",".join(HEADER) + "\n"),
    "totals": text() + "Total,1242927,,\n",
    "gzip": gzip.compress(text().encode()),
    "xz": lzma.compress(text().encode()),
    "bzip2": bz2.compress(text().encode()),
    "zip": zipped(text()),
    "ARFF": ARFF,
    "Parquet": parquet(frame()),
    "Parquet of narrow types": parquet(
        frame().cast({"duration": pl.Float32, "service": pl.Categorical})
    ),
    "Parquet in gzip": gzip.compress(parquet(frame())),
    "xlsx": workbook(),
    "xlsx with a title and notes": workbook(top=2, left=1, notes=True),
    "xlsx of numbers as text": workbook(cell=grouped("", ",")),
    "xlsx in a zip": zipped(workbook()),
}


def assert_is_the_table(batch):
    names = {name.casefold().replace("_", " "): name for name in batch.spec.names}
    assert sorted(names) == ["duration", "flow bytes", "service"]
    features = batch.features.select(names["duration"], names["flow bytes"], names["service"])
    assert features.rows() == [tuple(row[:3]) for row in ROWS]
    assert batch.labels.to_list() == ["BENIGN", "Web Attack - XSS", "BENIGN", "DoS", "DoS"]
    assert batch.families.to_list() == ["normal", "Web Attack - XSS", "normal", "DoS", "DoS"]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table_whatever_the_file_is_called(read, form):
    assert_is_the_table(read(FORMS[form], "flows.txt"))
    for_model = read(FORMS[form], "flows.parquet", spec=SPEC)
    assert_is_the_table(for_model)
    assert for_model.features.columns == SPEC.names


@pytest.mark.parametrize(
    "table", [frame(), frame().lazy(), pd.DataFrame(ROWS, columns=HEADER, index=[9, 4, 2, 7, 1])]
)
def test_data_frames_follow_the_same_rules(table, tally):
    assert_is_the_table(frame_batch(table, ReadOptions(), tally))


def test_a_table_without_a_header_keeps_its_first_row(read):
    body = text().split("\n", 1)[1]
    assert read(body, label="4").features.rows() == [tuple(row[:3]) for row in ROWS]
    assert_is_the_table(read(body, spec=SPEC))


def test_a_model_trained_without_a_header_reads_rows_with_or_without_their_label(read):
    spec = read("a,1.5,2\nb,2.5,4\na,3.5,9\n", label="1").spec
    assert read("b,7.5,8\n", spec=spec, label="1").features.rows() == [(7.5, 8.0)]
    assert read("7.5,8\n", spec=spec, label="1").features.rows() == [(7.5, 8.0)]
    with pytest.raises(InputError, match="has 5 columns"):
        read("1,2,3,4,5\n", spec=spec, label="1")


def test_columns_in_an_unknown_order_are_not_guessed(read):
    with pytest.raises(InputError, match="no header, and its 5 columns are not the model's 3"):
        read("1,2,3,http,4\n", spec=SPEC)


def test_a_quoted_field_may_hold_line_breaks_and_delimiters(read):
    batch = read('size,agent,label\n1,"a,\nb ""c"" d",normal\n2,d,dos\n3,d,dos\n')
    assert batch.features.rows() == [(1, 'a,\nb "c" d'), (2, "d"), (3, "d")]


def test_what_is_skipped_is_counted(read, tally):
    read("Title\n" + with_line(3, ",,,\n" + ",".join(HEADER) + "\n") + "Total,1242927,,\n")
    assert tally.counts == {
        "read": {"rows": 5},
        "skipped": {
            "title rows above the data": 1,
            "blank rows": 1,
            "repeats of the header": 1,
            "rows of totals": 1,
        },
    }


def test_a_last_line_cut_short_is_reported_and_the_rest_is_read(read, tally):
    assert_is_the_table(read(text() + "9.5,12"))
    assert len(tally.warnings) == 1
    assert "line 7 has 2 fields where the table has 4" in tally.warnings[0]


def test_a_last_line_cut_inside_its_label_makes_no_new_class(read, tally):
    assert_is_the_table(read(text() + "9.5,12,dns,BENI"))
    assert "line 7 was cut short at 'BENI'" in tally.warnings[0]
    assert read(text() + "9.5,12,dns,Web").labels[-1] == "Web"


def test_a_last_column_may_lack_its_name(read):
    assert read("size,label,\n1,a,5\n2,b,7\n").features.rows() == [(1, 5), (2, 7)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_line(3, "1,2,http,DoS,9\n"), "line 4 has 5 fields where the table has 4"),
        (with_line(3, "1,2,DoS\n"), "line 4 has 3 fields where the table has 4"),
        (with_line(3, '1,2,"http,DoS\n'), "line 4: a quote is not closed"),
        (",".join(HEADER) + "\n", "has no data rows"),
        ('"size" "label"\n"1" 5 "a"\n"2" 7 "b"\n', "2 names in its header and 3 fields"),
        ("one\ntwo\n", "is not a table"),
        ("@relation r\n@attribute a real\n@data\n{0 1}\n", "sparse ARFF"),
        ("@relation r\n@attribute a real\n", "without @attribute lines and a @data line"),
        (parquet(frame())[:-20], "damaged Parquet"),
        (workbook()[:-200], "damaged"),
    ],
    ids=lambda value: value[-12:] if isinstance(value, str) else "binary",
)
def test_a_broken_file_gets_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2", "kind"],
        ["2020", "2021", "2022", "kind"],
        ["22", "53", "80", "443", "445", "kind"],
    ],
)
def test_a_header_of_mostly_numbers_is_a_header(read, names):
    cells = [[str(row * step % 7) for step in range(9, 10 - len(names), -1)] for row in range(12)]
    rows = "".join(f"{','.join(row)},{'ab'[place % 2]}\n" for place, row in enumerate(cells))
    batch = read(",".join(names) + "\n" + rows, label="kind")
    assert (batch.spec.names, len(batch)) == (names[:-1], 12)
    rising = ",".join([*names[:-1], "a"]) + "\n"
    assert len(read(rising + rows, label=len(names))) == 13


def test_joined_files_may_differ_in_case_but_not_in_order(read):
    first = "size,wait,label\n" + "5,0.5,normal\n7,0.25,dos\n" * 3
    assert len(read(first + "Size,Wait,Label\n9,0.75,dos\n")) == 7
    with pytest.raises(ValueError, match="line 8 has the header's names in another order"):
        read(first + "wait,size,label\n0.75,9,dos\n")


def test_libsvm_rows_are_not_taken_for_categories(read):
    with pytest.raises(ValueError, match="LIBSVM"):
        read("+1 1:0.5 2:0.25\n-1 1:0.75 2:1e-3\n")


@pytest.mark.parametrize("above", [30, 400])
def test_a_header_among_the_rows_is_never_a_row(read, above):
    rows = [f"{n % 7}.5,{n % 11},{'DoS' if n % 3 else 'BENIGN'}\n" for n in range(600)]
    rows.insert(above, "Seconds,Bytes,Label\n")
    with pytest.raises(InputError, match=f"line {above + 1} holds column names"):
        read("".join(rows))
