import os
import threading

import pytest

from flowmoth.core.schema import Feature, FeatureSpec, ReadOptions
from flowmoth.errors import InputError
from flowmoth.io.sources import Source
from flowmoth.io.tables.reader import read_tables


def labelled(*labels):
    return "size,label\n" + "".join(f"{n % 3}.5,{label}\n" for n, label in enumerate(labels))


def test_the_usual_normal_labels(read):
    batch = read(labelled("normal.", "Normal", "BENIGN", " benign ", "0", "0.0", "1", "smurf."))
    assert batch.families.to_list() == ["normal"] * 6 + ["1", "smurf"]


def test_labels_that_say_nothing_are_null(read):
    batch = read(labelled("normal", "Background", "Unknown", "", "?"))
    assert batch.labels.to_list() == batch.families.to_list() == ["normal"] + [None] * 4


def test_without_a_normal_label_there_are_classes_but_no_families(read):
    batch = read(labelled("ok", "bad"))
    assert (batch.labels.to_list(), batch.families) == (["ok", "bad"], None)
    assert read(labelled("ok", "bad"), normal_labels=["OK"]).families.to_list() == ["normal", "bad"]


def test_a_normal_label_that_matches_nothing_is_refused(read):
    with pytest.raises(InputError, match="'fine' matches no label; the labels are bad, ok"):
        read(labelled("ok", "bad"), normal_labels=["fine"])


def test_labels_that_differ_in_case_are_one_and_the_tally_says_so(read, tally):
    assert read(labelled("DoS", "dos")).labels.to_list() == ["DoS", "DoS"]
    assert "the labels 'DoS' and 'dos' are taken to be the same" in tally.notes


def test_a_missing_label_column_is_an_error_that_lists_the_columns(read):
    with pytest.raises(InputError, match=r"--label 'verdict' matches no .* are size, label"):
        read(labelled("normal"), label="verdict")


def test_a_model_names_the_features_that_a_table_lacks(read):
    spec = FeatureSpec((Feature("size"), Feature("rate")))
    with pytest.raises(InputError, match="lacks 1 of the model's 2 features: rate"):
        read(labelled("normal"), spec=spec)


def test_a_folder_is_read_past_a_file_that_cannot_be(read, tally, tmp_path):
    folder = tmp_path / "days"
    folder.mkdir()
    (folder / "0-notes.txt").write_text("Flows of three days, by hour.\nSee the wiki, page two.\n")
    (folder / "1.csv").write_text("size,rate,label\n1,0.5,normal\n")
    (folder / "2.csv").write_bytes(b"\x1f\x8b damaged")
    (folder / "3.csv").write_text("Label;Rate;Size\ndos;1,5;2\n")
    batch = read(folder)
    assert batch.features.rows() == [(1, 0.5), (2, 1.5)]
    assert batch.labels.to_list() == ["normal", "dos"]
    assert len(tally.unreadable) == 2
    assert all(any(name in line for line in tally.unreadable) for name in ("0-notes", "2.csv"))


def test_a_pipe_can_be_surveyed_and_then_read(read, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[labelled("normal", "dos")])
    writer.start()
    assert read(pipe).labels.to_list() == ["normal", "dos"]
    writer.join()


def test_rows_from_a_pipe_arrive_while_it_is_still_open(tally, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    delivered, in_time = threading.Event(), []

    def write():
        with pipe.open("w") as stream:
            print(labelled(*["normal"] * 2000), end="", file=stream, flush=True)
            in_time.append(delivered.wait(20))

    writer = threading.Thread(target=write)
    writer.start()
    rows = 0
    for batch in read_tables(
        [Source(pipe)], ReadOptions(spec=FeatureSpec((Feature("size"),))), tally
    ):
        rows += len(batch)
        if rows == 2000:
            delivered.set()
    writer.join()
    assert in_time == [True]
