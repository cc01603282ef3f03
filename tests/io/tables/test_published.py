"""The public tables: made-up rows in their layouts, then the files themselves."""

import io
from collections import Counter
from functools import partial

import pandas as pd
import polars as pl
import pytest

import flowmoth
from flowmoth.io.tables.published import KDD_COLUMNS, UNSW_COLUMNS


def kdd_row(service, *ending):
    return ",".join(["0", "tcp", service, "SF", "181", *["0"] * 36, *ending]) + "\n"


@pytest.mark.parametrize(
    "header",
    [
        "",
        ",".join(map(str, range(43))) + "\n",
        ",".join([*KDD_COLUMNS[:41], "attack", "level"]) + "\n",
        ",".join([*KDD_COLUMNS[:41], "subclass", "hardness"]) + "\n",
    ],
    ids=["no header", "numbered", "usual names", "made-up names"],
)
def test_nsl_kdd_loses_its_difficulty_score(read, tally, header):
    rows = [("http", "normal", "21"), ("ftp", "neptune", "7"), ("ftp", "newworm", "3")]
    batch = read(header + "".join(kdd_row(*row) for row in rows))
    assert batch.spec.names == KDD_COLUMNS[:41]
    assert batch.families.to_list() == ["normal", "dos", "newworm"]
    assert any("difficulty scores" in note for note in tally.notes)


def test_a_kdd_model_reads_either_release_and_unlabelled_rows(read):
    spec = read(kdd_row("http", "normal", "21")).spec
    assert read(kdd_row("new", "smurf."), spec=spec).labels.to_list() == ["smurf"]
    unlabelled = read(kdd_row("new"), spec=spec)
    assert unlabelled.labels is None
    assert unlabelled.features["service"].to_list() == ["new"]


def test_unsw_loses_its_id_and_second_label(read):
    rows = [["1", "0.1", "tcp", "-", "FIN", *["3"] * 38, "", "0"]]
    rows.append(["2", "0.2", "udp", "dns", "INT", *["4"] * 38, " Backdoors", "1"])
    batch = read("\ufeff" + "".join(",".join(row) + "\r\n" for row in [UNSW_COLUMNS, *rows]))
    assert batch.spec.names == UNSW_COLUMNS[1:-2]
    assert batch.families.to_list() == ["normal", "Backdoor"]


def test_cic_releases_serve_one_model(read):
    stats = [f"{side} IAT {stat}" for side in ("Fwd", "Bwd") for stat in ("Mean", "Std", "Max")]
    names = ["Total Fwd Packets", "Fwd Header Length", *stats]
    header = ["Flow ID", "Source IP", "Source Port", "Timestamp", *names, names[1], "Label"]
    row = "f,10.0.0.1,5555,7/7/2017 3:30,2,40,1,2,3,4,5,Infinity,40,"
    labels = [b"BENIGN", b"Web Attack \x96 XSS", b"DoS Hulk - Attempted"]
    batch = read(
        ", ".join(header).encode() + b"\n" + b"".join(row.encode() + x + b"\n" for x in labels)
    )
    assert batch.spec.names == names
    assert batch.families.to_list() == ["normal", "Web Attack", None]
    abbreviated = ",".join(["Fwd Header Len", "Tot Fwd Pkts", *stats]) + "\n20,9,1,2,3,4,5,6\n"
    assert read(abbreviated, spec=batch.spec).features.row(0) == (9, 20, 1, 2, 3, 4, 5, 6)


@pytest.mark.parametrize(
    ("others", "duration"), [([], "0.25"), (["payload avg", "fwd window", "entropy"], "3")]
)
def test_a_table_that_borrows_names_of_cic_keeps_its_labels_and_units(read, others, duration):
    stats = [f"{side}_iat.{stat}" for side in ("fwd", "bwd") for stat in ("min", "std", "max")]
    header = ",".join(["flow_duration", *stats, *others, "label"])
    row = ",".join([duration, *"1" * (6 + len(others))])
    batch = read(f"{header}\n{row},normal\n{row},DOS_SYN_Hping\n")
    assert batch.families.to_list() == ["normal", "DOS_SYN_Hping"]
    assert {feature.unit for feature in batch.spec.features} == {""}


def test_netflow_keeps_only_its_detailed_label(read):
    names = ["L4_DST_PORT", "L7_PROTO", "IN_BYTES", "OUT_BYTES", "IN_PKTS", "TCP_FLAGS"]
    header = ",".join(["IPV4_SRC_ADDR", "L4_SRC_PORT", *names, "Label", "Attack"])
    batch = read(f"{header}\n1.2.3.4,9,80,7.0,1,2,3,27,0,Benign\n1.2.3.4,9,80,7,1,2,3,2,1,DoS\n")
    assert batch.spec.names == names
    assert batch.features["L7_PROTO"].to_list() == ["7", "7"]
    assert batch.families.to_list() == ["normal", "DoS"]


@pytest.mark.parametrize(
    ("file", "label", "rows", "features", "labels"),
    [
        ("nsl-kdd/KDDTest+.arff.xz", None, 22_544, 41, 2),
        ("unsw-nb15/UNSW_NB15_testing-set.csv.xz", None, 82_332, 42, 10),
        ("cic-ids/cicids2017_ml_sample_10class.csv.xz", None, 9_971, 77, 10),
        ("netflow/NF-UNSW-NB15-v2_sample.parquet", None, 71_709, 39, 10),
        ("uci/glass.data", "11", 214, 9, 6),
        ("uci/breast-cancer-wisconsin.data", "11", 699, 9, 2),
        ("uci/ecoli.data", "9", 336, 7, 8),
        ("uci/wine.data", "1", 178, 13, 3),
    ],
)
def test_public_tables(public_data, read, file, label, rows, features, labels):
    batch = read(public_data / file, label=label)
    assert (len(batch), len(batch.spec.names), batch.labels.n_unique()) == (rows, features, labels)


def test_nsl_kdd_families_have_their_published_sizes(public_data, read):
    families = Counter(read(public_data / "nsl-kdd/KDDTest+.txt.xz").families)
    assert families == {"normal": 9711, "dos": 7458, "u2r": 200, "r2l": 2754, "probe": 2421}


# Polars 1 numbers columns from 1, and Polars 2 from 0.
UNNAMED_LABEL = pl.read_csv(b"0," * 42 + b"0", has_header=False).columns[41]


@pytest.mark.parametrize(
    ("load", "label"),
    [
        *((partial(pd.read_csv, header=None), label) for label in (None, 41, 42)),
        *((partial(pl.read_csv, has_header=False), label) for label in (None, UNNAMED_LABEL)),
    ],
)
def test_nsl_kdd_loses_its_difficulty_score_in_a_frame_without_names(load, label):
    rows = kdd_row("http", "normal", "21") + kdd_row("ftp", "neptune", "7")
    batch = flowmoth.read(load(io.StringIO(rows)), label=label)
    assert batch.spec.names == KDD_COLUMNS[:41]
    assert batch.families.to_list() == ["normal", "dos"]
