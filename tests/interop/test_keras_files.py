"""Keras's files within pynet: round trips, and files that are damaged, foreign or hostile."""

import io
import json
import subprocess
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import _tree, layers, ops
from pynet.interop import keras_files
from pynet.interop.keras_files import hdf5
from tests.interop.common import ARCHITECTURES, inputs_for, randomize, stacked, with_operators

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.keras"


@pytest.fixture
def model(path):
    """A small model, saved at `path`."""
    x = pynet.Input((2,), name="x")
    model = randomize(pynet.Model(x, layers.Dense(3, name="top")(layers.Normalization(None)(x))))
    keras_files.save(model, path)
    return model


def assert_same_weights(first, second):
    for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
        assert_array_equal(one, other)


@pytest.mark.parametrize("build", ARCHITECTURES)
def test_round_trip(build, path):
    model, custom_objects = build(pynet)
    keras_files.save(randomize(model), path)
    x, loaded = inputs_for(model), keras_files.load(path, custom_objects)
    for one, other in zip(_tree.flatten(model(x)), _tree.flatten(loaded(x)), strict=True):
        assert_allclose(one, other, rtol=1e-6)


def test_a_script_resumes_from_its_checkpoints(tmp_path):
    model, _ = stacked(pynet)
    x, y = inputs_for(model), np.ones((6, 2))
    model.compile("adam", "mse", metrics=["mae"])
    whole, weights = tmp_path / "best.keras", tmp_path / "best.weights.h5"
    checkpoint = pynet.callbacks.ModelCheckpoint
    callbacks = [checkpoint(whole), checkpoint(weights, save_weights_only=True)]
    model.fit(x, y, epochs=2, verbose=0, callbacks=callbacks)
    loaded, fresh = pynet.models.load_model(whole), stacked(pynet)[0]
    fresh.load_weights(weights)
    assert_same_weights(fresh, model)
    assert loaded.evaluate(x, y, verbose=0) == model.evaluate(x, y, verbose=0)
    for one in model, loaded:
        one.fit(x, y, epochs=2, shuffle=False, verbose=0)
    assert_array_equal(loaded.layers[-1].kernel.numpy(), model.layers[-1].kernel.numpy())


def test_the_seed_decides_how_a_loaded_model_trains(path):
    model = pynet.Sequential([pynet.Input((3,)), layers.Dropout(0.5), layers.Dense(1)])
    model.compile("sgd", "mse")
    keras_files.save(model, path)

    def trained(seed):
        pynet.utils.set_random_seed(seed)
        loaded = keras_files.load(path)
        return loaded.fit(inputs_for(model), np.arange(6), 2, verbose=0).history

    assert trained(1) == trained(1) != trained(2)


def test_loading_imports_no_keras(model, path):
    script = (
        "import sys, pynet.interop.keras_files as files; files.load(sys.argv[1]); "
        "assert 'keras' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_a_missing_package_is_named(model, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    for attempt in lambda: keras_files.check_saveable(model), lambda: keras_files.load(path):
        with pytest.raises(ModuleNotFoundError, match="pip install h5py"):
            attempt()


def ending_in(function, **compiled):
    x = pynet.Input((4, 2))
    model = pynet.Model(x, function(x))
    model.compile(**compiled)
    return model


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ending_in(layers.Lambda(lambda x: x)), "lambda"),
        (ending_in(lambda x: pynet.random.dropout(x, 0.5)), "random.draw"),
        (ending_in(lambda x: x[:, [0, 3], 0]), "get_item"),
        (ending_in(lambda x: x * pynet.Variable(2.0, name="gain")), "gain"),
        (ending_in(layers.UpSampling1D(interpolation="bilinear")), "interpolation"),
        (ending_in(ops.exp, optimizer=pynet.optimizers.SGD(decay=0.1)), "decay"),
        (ending_in(ops.exp, loss=lambda y_true, y_pred: y_pred), "lambda"),
    ],
)
def test_what_keras_cannot_read_is_refused_before_writing(model, cause, path):
    for attempt in keras_files.check_saveable, lambda model: keras_files.save(model, path):
        with pytest.raises(ValueError, match=cause):
            attempt(model)
    assert not path.exists()


@pytest.mark.parametrize(
    ("units", "cause"),
    [([3, 4], r"shapes \[\(3, 4\), \(4,\)\]"), ([3], "no layer for"), ([3, 3, 3], r"has \[\]")],
)
def test_weights_of_another_model_change_nothing(units, cause, tmp_path):
    def stack(units):
        return pynet.Sequential([pynet.Input((2,)), *map(layers.Dense, units)])

    keras_files.save_weights(stack([3, 3]), path := tmp_path / "other.weights.h5")
    model = stack(units)
    before = model.get_weights()
    with pytest.raises(ValueError, match=f"other.weights.h5: .*{cause}"):
        keras_files.load_weights(model, path)
    assert_array_equal(model.get_weights()[0], before[0])


@pytest.mark.parametrize("name", ["model.weights.h5", "model.keras", "model.pynet"])
def test_the_order_of_branches_survives_renaming_and_every_format(name, tmp_path):
    model, other = randomize(with_operators(pynet)[0]), with_operators(pynet)[0]
    model.save(tmp_path / "first.pynet")
    loaded = pynet.models.load_model(tmp_path / "first.pynet")
    assert_same_weights(loaded, model)
    (loaded.save if name == "model.keras" else loaded.save_weights)(tmp_path / name)
    other.layers[1].name = "renamed"
    other.load_weights(tmp_path / name)
    assert_same_weights(other, model)


class Gain(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.factor, self.inner = 1.0, layers.Dense(2)

    def call(self, inputs):
        return self.inner(inputs) * self.factor


def with_gain():
    model = pynet.Sequential([pynet.Input((3,)), Gain(), layers.Dense(2, name="top")])
    model.compile(pynet.optimizers.AdamW(0.1, 0.5), "mse")
    return model


class OwnAdam(pynet.optimizers.Adam):
    pass


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: setattr(m.layers[0], "factor", 2.0), "'factor' of 'gain"),
        (lambda m: setattr(m.layers[0].inner, "activation", ops.tanh), "'activation' of 'dense"),
        (lambda m: setattr(m.layers[1].bias, "constraint", ops.relu), "'constraint' of 'top/bias'"),
        (lambda m: m.layers[0].add_state(0.0, "count"), "state 'gain.*/count'"),
        (lambda m: m.compile(OwnAdam(), "mse"), "your own OwnAdam"),
    ],
)
def test_what_the_file_would_lose_is_refused(change, cause, path):
    change(model := with_gain())
    for attempt in keras_files.check_saveable, lambda model: model.save(path):
        with pytest.raises(ValueError, match=cause):
            attempt(model)


def test_the_optimizer_can_be_left_out(path):
    (model := with_gain()).compile(OwnAdam(), "mse")
    model.save(path, include_optimizer=False)
    loaded = keras_files.load(path, {"Gain": Gain})
    assert not hasattr(loaded, "optimizer")
    assert_same_weights(loaded, model)


def test_frozen_and_undecayed_weights_stay_so(path):
    model = with_gain()
    x, y = inputs_for(model), np.ones((6, 2))
    model.layers[0].inner.trainable = model.layers[1].bias.trainable = False
    model.optimizer.exclude_from_weight_decay([model.layers[1].kernel])
    model.fit(x, y, verbose=0)
    model.save(path)
    loaded = keras_files.load(path, {"Gain": Gain})
    for one in model, loaded:
        one.fit(x, y, epochs=2, shuffle=False, verbose=0)
    assert_same_weights(loaded, model)


def test_an_optimizers_state_that_does_not_fit_is_refused(path):
    model = with_gain()
    model.fit(inputs_for(model), np.ones((6, 2)), verbose=0)
    model.save(path)
    repack(path, "config.json", lambda text: text.replace(b'"AdamW"', b'"Adam"'))
    repack(path, "config.json", lambda text: text.replace(b'"amsgrad": false', b'"amsgrad": true'))
    with pytest.raises(ValueError, match=r"saved state of Adam doesn't suit.*compile=False"):
        keras_files.load(path, {"Gain": Gain})
    assert_same_weights(keras_files.load(path, {"Gain": Gain}, compile=False), model)


# Damage.


def damaged(data, content):
    """Return the content cut short or with a bit flipped, and whether it was cut."""
    position = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        return content[:position], True
    flipped = content[position] ^ 1 << data.draw(st.integers(0, 7))
    return content[:position] + bytes([flipped]) + content[position + 1 :], False


@seeded
@given(data=st.data())
@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_damage_is_reported_unless_it_misses_all_that_is_read(name, model, tmp_path, data):
    if not (whole := tmp_path / name).exists():
        keras_files.save_weights(model, whole)
    content, is_cut = damaged(data, whole.read_bytes())
    (path := tmp_path / f"bad_{name}").write_bytes(content)
    try:
        if name == "model.keras":
            loaded = keras_files.load(path)
        else:
            keras_files.load_weights(loaded := pynet.models.clone_model(model), path)
    except ValueError as error:
        assert str(error).startswith(f"cannot load {path}: ")
    else:
        assert not is_cut
        assert_same_weights(loaded, model)


@pytest.mark.parametrize("name", ["m.weights.h5", "m.keras", "m.weights.pynet", "m.pynet"])
@pytest.mark.parametrize("filler", [b"\x00", b"\xff"])
def test_no_run_of_overwritten_bytes_gives_other_weights(name, filler, tmp_path):
    """Fletcher's sum, HDF5's own, misses a chunk of zeros, and 0xFFFF in place of 0."""
    saved, model = (pynet.Sequential([pynet.Input((1,)), layers.Dense(2)]) for _ in range(2))
    saved.set_weights([np.array([[1, 0]]), np.array([2, 3])])
    (saved.save_weights if "weights" in name else saved.save)(path := tmp_path / name)
    whole, before = path.read_bytes(), pynet.models.clone_model(model)
    runs = [(start, 12) for start in range(0, len(whole), 12)] + [(len(whole) - 12, 12)]
    for weight in saved.get_weights():
        runs += [(whole.index(weight.tobytes()), length) for length in (2, 4, 8, 12)]
    for start, length in runs:
        stop = min(start + length, len(whole))
        path.write_bytes(whole[:start] + filler * (stop - start) + whole[stop:])
        model.set_weights(before.get_weights())
        try:
            model.load_weights(path)
        except ValueError as error:
            assert str(path) in str(error)
            assert_same_weights(model, before)
        else:
            assert_same_weights(model, saved)


def test_damage_to_the_names_of_many_columns_is_reported():
    """HDF5 keeps so long an attribute outside the header and its checksum."""
    names = [f"column {i}" for i in range(9000)]
    content = hdf5.write({"": hdf5.Group("model", [], names)}, checksums=True)
    damaged = io.BytesIO(content.replace(b"column 4000", b"column 4001"))
    with hdf5.Store(damaged) as store, pytest.raises(ValueError, match="damaged"):
        store.arrays_at("")


def test_edited_weights_load_once_their_checksum_is_deleted(model, tmp_path):
    model.save_weights(path := tmp_path / "model.weights.h5")
    with h5py.File(path, "r+") as file:
        file["layers/dense/vars/1"][:] = 7
    with pytest.raises(ValueError, match="delete its attribute pynet_crc32"):
        model.load_weights(path)
    with h5py.File(path, "r+") as file:
        del file["layers/dense/vars"].attrs["pynet_crc32"]
    model.load_weights(path)
    assert_array_equal(model.get_weights()[-1], [7, 7, 7])


class Holding(layers.Layer):
    """Keeps an inner layer within some number of lists."""

    def __init__(self, depth, **kwargs):
        super().__init__(**kwargs)
        inner = layers.Identity()
        for _ in range(depth):
            inner = [inner]
        self.inner = inner

    def call(self, x):
        return x


@pytest.mark.parametrize(
    ("function", "name", "cause"),
    [
        (layers.RepeatVector(2**28), "m.keras", "absurd shape"),
        (lambda x: ops.pad(x, [(0, 0), (0, 2**21)]), "m.keras", "absurd pad_width"),
        (Holding(101), "m.keras", "more than 100 deep"),
        (Holding(101), "m.weights.h5", "more than 100 deep"),
    ],
)
def test_saving_refuses_what_loading_would(function, name, cause, tmp_path):
    x = pynet.Input((2,))
    model = pynet.Model(x, function(x))
    (path := tmp_path / name).write_bytes(b"earlier")
    with pytest.raises(ValueError, match=f"would not load again.*{cause}"):
        (model.save_weights if "weights" in name else model.save)(path)
    assert path.read_bytes() == b"earlier"


def test_saving_uses_up_no_seed_and_no_name(model, path):
    pynet.utils.set_random_seed(0)
    first = pynet.random.new_seed(), layers.Dense(1).name
    pynet.utils.set_random_seed(0)
    model.save(path)
    assert pynet.random.new_seed() == first[0]
    assert layers.Dense(1).name == f"dense_{int(first[1].partition('_')[2] or 0) + 1}"


def repack(path, member, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)


def assert_refused(path, cause):
    """Loading names the file and the cause, and gets there without a large allocation."""
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"model.keras: .*{cause}"):
            keras_files.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "not a .keras"), (b"\x80\x04N.", "not a .keras"), (b"\x89HDF\r\n\x1a\n", "Keras 2")],
)
def test_a_file_of_another_format(content, cause, path):
    path.write_bytes(content)
    assert_refused(path, cause)


def test_a_missing_file(path):
    with pytest.raises(FileNotFoundError, match=r"model\.keras"):
        keras_files.load(path)


@pytest.mark.parametrize(
    ("member", "content", "cause"),
    [
        ("metadata.json", b'{"keras_version": "4.0.0"}', "Keras 4.0.0"),
        ("metadata.json", b'{"keras_version": "2.15.0"}', "Keras 2.15.0"),
        ("config.json", None, "no config.json"),
        ("config.json", b"{", "not JSON"),
        ("config.json", b"{}", "class_name"),
        ("config.json", b"[" * 10**5, "nested"),
        ("config.json", b'{"a":' * 200 + b"0" + b"}" * 200, "nested"),
        ("model.weights.h5", b"weights", "not in HDF5"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_foreign_member(member, content, cause, model, path):
    repack(path, member, lambda _: content)
    assert_refused(path, cause)


def test_a_compressed_archive_loads_but_a_bomb_does_not(model, path):
    repack(path, "config.json", bytes, zipfile.ZIP_DEFLATED)
    assert_same_weights(keras_files.load(path), model)
    repack(path, "config.json", lambda text: text + b" " * (20 << 20), zipfile.ZIP_DEFLATED)
    assert_refused(path, "claims")


def named(class_name, module="keras.layers", **settings):
    return {"module": module, "class_name": class_name, "config": settings}


def function(module, name):
    return {"module": module, "class_name": "function", "config": name}


SELF = {"class_name": "__keras_tensor__", "config": {"keras_history": ["top", 0, 0]}}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (named("Dense", units=10**9), "more than the file holds"),
        (named("UpSampling2D", size=10**9, interpolation="bilinear"), "absurd size"),
        (named("RepeatVector", n=10**12), "absurd shape"),
        (named("InputLayer", batch_shape=[None, 10**12]), "absurd shape"),
        (named("Popen", "subprocess", args=["true"]), "unknown class 'Popen'"),
        (named("Lambda", function=function("os", "getcwd")), "unknown function 'getcwd'"),
        (named("Lambda", function=function("builtins", "print")), "unknown function 'print'"),
        (named("Lambda", function=named("__lambda__", code="")), "never runs"),
        (named("Identity") | {"inbound_nodes": [{"args": [SELF], "kwargs": {}}]}, "circle"),
    ],
)
def test_a_hostile_description(entry, cause, model, path):
    def change(text):
        description = json.loads(text)
        description["config"]["layers"][-1] |= entry
        return json.dumps(description)

    repack(path, "config.json", change)
    assert_refused(path, cause)


def virtual(group, outside):
    layout = h5py.VirtualLayout((3,), "f4")
    layout[:] = h5py.VirtualSource(outside, "bias", (3,))
    group.create_virtual_dataset("1", layout)


def circular(group, outside):
    group["1"], group.parent["again"] = np.zeros(3), group.parent


def deep(group, outside):
    group["1"] = np.zeros(3)
    group.parent.create_group("a/" * 200)


@pytest.mark.parametrize(
    ("replace_bias", "cause"),
    [
        (lambda g, outside: g.__setitem__("1", h5py.ExternalLink(outside, "bias")), "link"),
        (lambda g, outside: g.__setitem__("1", h5py.SoftLink("/")), "link"),
        (lambda g, outside: g.create_dataset("1", 3, "f4", external=outside), "another file"),
        (virtual, "another file"),
        (lambda g, outside: g.create_dataset("1", 10**12, "f4", chunks=True), "too large"),
        (lambda g, outside: g.create_dataset("1", 3, "f4", compression="gzip"), "compressed"),
        (lambda g, outside: g.create_dataset("1", data=[b"a"] * 3), "of type"),
        (circular, "circle"),
        (deep, "deep"),
    ],
)
def test_hostile_weights(replace_bias, cause, model, path, tmp_path):
    with h5py.File(outside := str(tmp_path / "outside.h5"), "w") as file:
        file["bias"] = np.ones(3, "f4")

    def change(content):
        with h5py.File(buffer := io.BytesIO(content), "r+") as file:
            del file["layers/dense/vars/1"]
            replace_bias(file["layers/dense/vars"], outside)
        return buffer.getvalue()

    repack(path, "model.weights.h5", change)
    assert_refused(path, cause)


@pytest.mark.parametrize(("version", "drops"), [("3.15.0", True), ("3.16.0", False)])
def test_older_keras_wrote_a_mode_for_dropout_that_it_then_ignored(version, drops, path):
    x = pynet.Input((50,))
    keras_files.save(pynet.Model(x, layers.Dropout(0.5)(x, training=False)), path)
    repack(path, "metadata.json", lambda _: json.dumps({"keras_version": version}))
    assert (not keras_files.load(path)(np.ones((2, 50)), training=True).all()) == drops
