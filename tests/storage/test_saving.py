import errno
import io
import os
import stat
import struct
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import frame, id_lists, outputs, run_code, sequence_clf, table_clf, table_reg, texts
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from skorch.callbacks import EarlyStopping

from sknumembed import load_model, save_model
from sknumembed._storage import state as records
from sknumembed._storage.legacy.migrations import FORMAT_VERSION
from sknumembed.encoding._sightings import Sightings


def regression_frame():
    X, _ = frame()
    return X, np.c_[X["visits"] * 1e9, X["member"]]


CASES = {
    "table": (lambda: table_clf(class_weight={"yes": 2}, hidden_layer_sizes=(5,)), frame),
    "periodic": (
        lambda: table_clf(embedding="periodic", categorical_features=np.array([1])),
        frame,
    ),
    "transformer": (lambda: table_reg(backbone="transformer"), regression_frame),
    "text": (lambda: sequence_clf(n_layers=2), texts),
    "ids": (lambda: sequence_clf(ngram_range=None, class_weight={0: 2}), id_lists),
}


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.safetensors"
    save_model(table_clf(n_estimators=1, hidden_layer_sizes=(2,)).fit(*frame()), path)
    return path


@pytest.mark.parametrize(("make", "data"), CASES.values(), ids=CASES)
def test_a_loaded_model_is_whole_and_trains_on_like_the_original(make, data, tmp_path):
    X, y = data()
    model = make().fit(X, y).set_output(transform="pandas")
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert (loaded.loss_curve_, loaded.auto_params_) == (model.loss_curve_, model.auto_params_)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    pd.testing.assert_frame_equal(loaded.transform(X), model.transform(X))
    for step in "partial_fit", "fit":
        # A file has neither the optimizer's moments nor what a stream remembers of single rows.
        for one in model, loaded:
            one.net_.optimizer_.state.clear()
            one.fitted_.sightings = Sightings()
        results = [
            outputs(getattr(m.set_params(warm_start=True), step)(X, y), X) for m in (loaded, model)
        ]
        np.testing.assert_array_equal(*results)


@pytest.mark.slow
def test_predictions_are_identical_in_a_new_process(tmp_path):
    expected = {}
    for name, (make, data) in CASES.items():
        X, y = data()
        model = make().fit(X, y)
        save_model(model, tmp_path / name)
        expected[name] = model, X, outputs(model, X)
    joblib.dump(expected, tmp_path / "expected")
    code = """
        import joblib, helpers, sknumembed
        for name, (pickled, X, expected) in joblib.load("expected").items():
            for model in pickled, sknumembed.load_model(name):
                print((helpers.outputs(model, X) == expected).all())
    """
    assert run_code(code, cwd=tmp_path).split() == ["True"] * 10


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        np.array([1, 2], "u1"),
        np.array(["é", "$array"], object),
        [b"a", b"b"],
        np.array([0, 1], "M8[ns]"),
    ],
)
def test_labels_keep_their_type(labels, tmp_path):
    clf = table_clf().fit([[0], [1]], labels)
    save_model(clf, tmp_path / "model")
    np.testing.assert_array_equal(
        load_model(tmp_path / "model").classes_, clf.classes_, strict=True
    )


def test_every_truncation_and_every_changed_byte_is_noticed(saved):
    content = saved.read_bytes()
    for size in range(0, len(content), 37):
        saved.write_bytes(content[:size])
        with pytest.raises(ValueError, match="is truncated"):
            load_model(saved)
    for place in [*range(300), *range(300, len(content), 7)]:
        saved.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(ValueError, match="altered|truncated|newer|not a sknumembed"):
            load_model(saved)
    saved.write_bytes(content + b"\0")
    with pytest.raises(ValueError, match="altered"):
        load_model(saved)


def test_newer_and_foreign_files(saved):
    own, newer = (b'"format_version":"%d"' % n for n in (FORMAT_VERSION, FORMAT_VERSION + 1))
    saved.write_bytes(saved.read_bytes().replace(own, newer))
    with pytest.raises(ValueError, match=f"newer format version {FORMAT_VERSION + 1}.*Upgrade"):
        load_model(saved)
    writers = [
        lambda: joblib.dump(table_clf(), saved),
        lambda: saved.write_text("a,b,c,d,e,f\n1,2,3,4,5,6\n"),
        lambda: safetensors.numpy.save_file({"w": np.ones(2)}, saved),
        lambda: safetensors.numpy.save_file({"w": np.ones(2)}, saved, {"format": "pt"}),
    ]
    for write in writers:
        write()
        with pytest.raises(ValueError, match="is not a sknumembed model"):
            load_model(saved)


@pytest.mark.slow
def test_a_failed_or_killed_save_leaves_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()
    code = (
        "import os, sys, sknumembed; os.fsync = lambda _: os._exit(9);"
        "model = sknumembed.load_model(sys.argv[1]).set_params(verbose=1);"
        "sknumembed.save_model(model, sys.argv[1])"
    )

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_model(table_clf().fit(*frame()), saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert subprocess.run([sys.executable, "-c", code, saved]).returncode == 9
    assert saved.read_bytes() == before


def test_a_file_object_gets_the_bytes_of_a_file(saved):
    class Trickle(io.BytesIO):
        def write(self, content):
            return super().write(content[:1000])

    with saved.open("rb") as file:
        model = load_model(file)
    for buffer in io.BytesIO(), Trickle():
        save_model(model, buffer)
        assert buffer.getvalue() == saved.read_bytes()
    with pytest.raises(ValueError, match=r"seek\(0\)"):
        load_model(buffer)
    with pytest.raises(ValueError, match="The file is truncated"):
        load_model(io.BytesIO(buffer.getvalue()[:500]))
    with pytest.raises(TypeError, match="binary file object.*'wb'.*got StringIO"):
        save_model(model, io.StringIO())
    with pytest.raises(TypeError, match="binary file object.*'rb'.*got bytes"):
        load_model(buffer.getvalue())


@pytest.mark.skipif(os.name != "posix", reason="needs owners and groups")
@pytest.mark.parametrize(("before", "after"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_a_file_whose_owner_and_group_cannot_be_kept_gains_no_reader(
    before, after, saved, monkeypatch
):
    model, true_stat = load_model(saved).set_params(verbose=1), type(saved).stat

    def as_someone_elses(path, **options):
        found = true_stat(path, **options)
        return os.stat_result([*found[:4], 4321, 4321, *found[6:]]) if path == saved else found

    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    saved.chmod(before)
    monkeypatch.setattr(type(saved), "stat", as_someone_elses)
    monkeypatch.setattr(os, "chown", refuse)
    save_model(model, saved)
    assert load_model(saved).verbose == 1
    assert stat.S_IMODE(saved.stat().st_mode) == after


def test_an_access_list_is_kept_and_none_is_gained(saved):
    """This one lets user 4321 read and not the group, though the mode says that the group may."""
    name, model = "system.posix_acl_access", load_model(saved)
    entries = (1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *e) for e in entries)
    try:
        os.setxattr(saved, name, access_list)
    except (AttributeError, OSError):
        pytest.skip("needs a file system with access lists")
    save_model(model, saved)
    assert os.getxattr(saved, name) == access_list
    os.removexattr(saved, name)
    os.setxattr(saved.parent, "system.posix_acl_default", access_list)
    save_model(model, saved)
    assert name not in os.listxattr(saved)


def test_what_cannot_be_stored(tmp_path):
    path = tmp_path / "model"
    with pytest.raises(NotFittedError):
        save_model(table_clf(), path)
    with pytest.raises(TypeError, match="last step"):
        save_model(make_pipeline(table_clf()).fit(*frame()), path)
    with pytest.raises(ValueError, match="callable analyzer.*token lists"):
        save_model(sequence_clf(analyzer=str.split).fit(*texts()), path)
    clf = table_clf(callbacks=[EarlyStopping()]).fit(*frame())
    with pytest.raises(ValueError, match=r"set_params\(callbacks=None\)"):
        save_model(clf, path)
    assert not path.exists()
    save_model(clf.set_params(callbacks=None), path)
    assert load_model(path).n_iter_ == clf.n_iter_


def test_the_schema_alone_ties_a_stored_name_to_an_attribute(saved, monkeypatch):
    """Swap two attributes in the schema: they load swapped, and are saved back as they were."""
    original = load_model(saved).model_.scaler
    for stored, attribute in ("low", "high"), ("high", "low"):
        monkeypatch.setitem(records.SCALER, stored, attribute)
    swapped = load_model(saved)
    np.testing.assert_array_equal(swapped.model_.scaler.high, original.low)
    save_model(swapped, saved)
    monkeypatch.undo()
    np.testing.assert_array_equal(load_model(saved).model_.scaler.low, original.low)


@pytest.mark.exhaustive
def test_a_large_vocabulary_in_another_script_and_a_long_file_name(tmp_path):
    tokens = [f"{i}{'語' * 2000}" for i in range(9000)]  # 108 MB as JSON
    clf = sequence_clf(ngram_range=None, max_epochs=1).fit(
        [tokens[i::6] for i in range(6)], [0, 1] * 3
    )
    path = tmp_path / ("é" * 127)
    save_model(clf, path)
    assert load_model(path).vocabulary_ == clf.vocabulary_
