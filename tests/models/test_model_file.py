import io
import json
import pickle
import zipfile
from hashlib import sha256

import numpy as np
import pytest

import flowmoth
from flowmoth import Detector
from flowmoth.errors import ModelError
from flowmoth.models import container as archive
from flowmoth.models.container import read_archive, write_archive
from flowmoth.models.fitting import SCORER_NAMES
from flowmoth.simulate.network import simulate_connections
from flowmoth.simulate.zeek import write_zeek
from tests.tables import labelled_table

ROWS = labelled_table(60, seed=1)


@pytest.fixture
def saved(trained, tmp_path):
    trained().save(tmp_path / "good.model")
    return tmp_path / "good.model"


def rewrite(path, changes, **manifest_changes):
    """Change members as someone would who also mends the checksums."""
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()} | changes
    manifest = json.loads(members["manifest.json"]) | manifest_changes
    manifest["sha256"] |= {name: sha256(content).hexdigest() for name, content in changes.items()}
    members["manifest.json"] = json.dumps(manifest)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in members.items():
            new.writestr(name, content)


@pytest.mark.parametrize("scorer", SCORER_NAMES)
def test_a_saved_model_gives_the_same_verdicts_and_saves_to_the_same_bytes(
    trained, tmp_path, scorer
):
    first, second = tmp_path / "first", tmp_path / "second"
    trained(scorer).save(first)
    loaded = Detector.load(first)
    loaded.save(second)
    assert loaded.verdicts(ROWS, reasons=True).equals(trained(scorer).verdicts(ROWS, reasons=True))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize("seed", range(6))
def test_models_of_random_tables_survive_the_round_trip(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = labelled_table(int(rng.integers(60, 200)), seed)
    table = table.with_columns(table["sent"].scatter(rng.integers(60, size=9), None) * 10.0**seed)
    table = table.rename({"noise": "a/../ü" + "\"'\\"[seed % 3]})
    detector = flowmoth.train(table, scorer="trees" if seed % 2 else None, seed=seed)
    detector.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model")
    assert loaded.verdicts(table, reasons=True).equals(detector.verdicts(table, reasons=True))
    assert loaded.describe() == detector.describe()


def test_damaged_bytes_are_refused_or_change_nothing(saved, trained):
    good, rng, refused = saved.read_bytes(), np.random.default_rng(0), 0
    for at in [*rng.integers(len(good), size=25), *range(len(good) - 1500, len(good), 60)]:
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 0x55]) + good[at + 1 :]):
            saved.write_bytes(damaged)
            try:
                assert (Detector.load(saved).scores(ROWS) == trained().scores(ROWS)).all()
            except ModelError:
                refused += 1
    assert refused > 70


def test_a_newer_format_asks_for_an_upgrade(saved):
    rewrite(saved, {}, version=archive.FORMAT_VERSION + 1)
    with pytest.raises(ModelError, match="newer flowmoth"):
        Detector.load(saved)


def test_an_edit_is_noticed(saved):
    rewrite(saved, {}, sha256={"model.json": "0"})
    with pytest.raises(ModelError, match=r"model\.json was damaged or edited"):
        Detector.load(saved)


def test_no_pickle_is_run(saved, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    inner = io.BytesIO()
    np.save(inner, np.array([Payload()]), allow_pickle=True)
    rewrite(saved, {"profile.npy": inner.getvalue()})
    (tmp_path / "pickled").write_bytes(pickle.dumps(Payload()))
    for path in (saved, tmp_path / "pickled"):
        with pytest.raises(ModelError):
            Detector.load(path)
    assert not (tmp_path / "ran").exists()


def test_size_and_nesting_are_limited(saved, monkeypatch):
    rewrite(saved, {"model.json": b"[" * 100_000})
    with pytest.raises(ModelError, match="damaged"):
        Detector.load(saved)
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**20)
    rewrite(saved, {"profile.npy": bytes(2**21)})
    with pytest.raises(ModelError, match="limit of 1 MB"):
        Detector.load(saved)


def is_refused_or_sound(path):
    """Whether the model was refused. One that loads must work."""
    try:
        detector = Detector.load(path)
    except ModelError:
        return True
    rows = ROWS.rename(dict(zip(ROWS.columns, detector.spec.names, strict=False)))
    assert detector.verdicts(rows, reasons=True)["score"].is_finite().all()
    json.dumps(detector.describe(), allow_nan=False)
    return False


def test_no_edit_to_an_array_gets_past_the_checks_to_do_harm(saved):
    document, arrays = read_archive(saved)
    for name, array in arrays.items():
        if "forest" in name and "forest0" not in name:
            continue
        extreme = np.full_like(array, np.nan if array.dtype.kind == "f" else 2**31)
        write_archive(saved, document, arrays | {name: np.zeros(array.shape, np.int8)})
        assert is_refused_or_sound(saved), name
        for edited in (array[:0], array[..., :-1], extreme):
            write_archive(saved, document, arrays | {name: edited})
            is_refused_or_sound(saved)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 2)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_no_edit_to_the_document_gets_past_the_checks_to_do_harm(saved, monkeypatch):
    document, arrays = read_archive(saved)
    monkeypatch.setattr("flowmoth.models.model_file.read_archive", lambda _: (document, arrays))
    refused, rng = 0, np.random.default_rng(0)
    for node, key in list(places(document)):
        original = node[key]
        for choice in rng.permutation(5)[:1]:
            node[key] = [None, -1, 1e308, "text", []][choice]
            refused += is_refused_or_sound(saved)
        node[key] = original
    assert refused > 25


@pytest.mark.parametrize("assume_normal", [False, True])
def test_a_model_of_traffic_holds_no_time_id_or_outside_address(tmp_path, assume_normal):
    connections = simulate_connections(0, 0.5, ["port scan"], hosts=4)
    write_zeek(connections, tmp_path / "secret-site.log", labels=True)
    scorer = None if assume_normal else "trees"
    model = flowmoth.train(tmp_path / "secret-site.log", assume_normal=assume_normal, scorer=scorer)
    model.save(tmp_path / "model")
    document, arrays = read_archive(tmp_path / "model")
    if assume_normal:
        assert all(host.startswith("10.0.") for host in document["hours"].pop("hosts"))
    text = json.dumps(document)
    private = {*connections["id.orig_h"], *connections["id.resp_h"], *connections["uid"]}
    assert not [word for word in {*private, "secret-site"} if word in text]
    start, end = connections["ts"].min(), connections["ts"].max()
    numbers = [value for node, key in places(document) if isinstance(value := node[key], float)]
    stored = [np.array(numbers), *(array for array in arrays.values() if array.dtype.kind == "f")]
    assert "neighbors/normal_rows" in arrays
    assert not any(((array >= start) & (array <= end)).any() for array in stored)
