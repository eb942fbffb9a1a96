"""A file that is damaged, foreign or absurd gets an error that names it and the cause."""

import contextlib
import functools
import io
import json
import operator
import pickle
import re
import tracemalloc
import zlib

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import pynet
from pynet import layers
from pynet.models import load_model
from pynet.saving import container
from tests.layers.cases import DETERMINISTIC, STOCHASTIC, apply, unwrap
from tests.saving import models

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "good.pynet"
    models.trained(models.branches, 1)[0].save(path)
    return path


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        load_model(path)
    assert str(caught.value).startswith(f"cannot load {path}: ")


def beside(good, contents):
    (path := good.with_name("bad.pynet")).unlink(missing_ok=True)
    path.write_bytes(contents)
    return path


@seeded
@given(data=st.data())
def test_a_file_cut_at_any_length(good, data):
    whole = good.read_bytes()
    assert_refused(beside(good, whole[: data.draw(st.integers(0, len(whole) - 1))]), "cut short")


def flipped(contents, bit):
    changed = bytearray(contents)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


@seeded
@given(data=st.data())
def test_a_file_with_any_bit_flipped(good, data):
    whole = good.read_bytes()
    bit = data.draw(st.integers(0, 8 * len(whole) - 1))
    assert_refused(beside(good, flipped(whole, bit)), "damaged|newer pynet")


def test_no_single_bit_of_a_small_file_goes_unnoticed(path):
    arrays = {"é": np.float32([1]), "none": np.zeros((0, 1), "int64"), "scalar": np.int8(3)[...]}
    container.write(path, '{"a":"\\u00e9"}', arrays)
    whole = path.read_bytes()
    for bit in range(8 * len(whole)):
        assert_refused(beside(path, flipped(whole, bit)), "damaged|newer pynet")


@seeded
@given(version=st.integers(3, 10**30))
def test_a_file_of_a_newer_version(good, version):
    metadata = {"format": "pynet", "version": str(version)}
    path = beside(good, safetensors.numpy.save({"w": np.ones(2)}, metadata))
    assert_refused(path, f"version {version} of the format.*newer pynet")


@seeded
@given(contents=st.binary(min_size=10))
def test_arbitrary_bytes(good, contents):
    assert_refused(beside(good, contents), "not a pynet file|damaged")


def written_by(write):
    write(buffer := io.BytesIO(), np.ones(3))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (written_by(np.savez), r"zip archive.*\.keras"),
        (written_by(np.save), "another format"),
        (pickle.dumps([1, 2, 3]), "a pickle"),
        (b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5"),
        (safetensors.numpy.save({"w": np.ones(2)}), "another program's safetensors"),
    ],
    ids=range(5),
)
def test_a_file_of_another_format(good, contents, cause):
    assert_refused(beside(good, contents), f"not a pynet file.*{cause}")


def test_another_writer_can_make_a_file_by_the_documented_rules(good):
    with safetensors.safe_open(good, "np") as file:
        metadata, arrays = file.metadata(), safetensors.numpy.load_file(good)
    checked = metadata["description"].encode()
    for name in sorted(arrays, key=lambda name: (-arrays[name].itemsize, name)):
        array = arrays[name] = np.asarray(arrays[name] + 1)
        kind = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        checked += f"{name} {kind} {','.join(map(str, array.shape))}\n".encode() + array.tobytes()
    metadata["checksum"] = f"{zlib.crc32(checked):08x}"
    loaded = load_model(beside(good, safetensors.numpy.save(arrays, metadata)))
    assert_array_equal(loaded.get_weights()[0], load_model(good).get_weights()[0] + 1)


@pytest.mark.parametrize("name", ["m.pynet", "m.weights.pynet"])
def test_damage_to_the_version_is_not_taken_for_an_older_order_of_layers(name, tmp_path):
    def forked():
        x = pynet.Input((2,))
        short = pynet.ops.gelu(layers.Dense(2)(x))  # one call, but many primitives
        long = layers.Dense(2)(layers.Dense(2)(layers.Dense(2)(x)))
        return pynet.Model(x, layers.add([short, long]))

    saved, model, path = forked(), forked(), tmp_path / name
    (saved.save_weights if "weights" in name else saved.save)(path)
    path.write_bytes(path.read_bytes().replace(b'"version":"2"', b'"version":"1"'))
    model.load_weights(path)
    assert_array_equal(model(np.eye(2)), saved(np.eye(2)))
    if name == "m.pynet":
        assert_array_equal(load_model(path)(np.eye(2)), saved(np.eye(2)))


class Noted(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.note = ""

    def call(self, x):
        return x


def test_the_longest_header_is_the_longest_that_safetensors_reads(path):
    longest = container._MAX_HEADER_BYTES - len(container._header("", {}, 0).rstrip()) + 8
    container.write(path, "a" * longest, {})
    with pytest.raises(ValueError, match="reads at most 100,000,000"):
        container.write(path, "a" * (longest + 1), {})
    assert len(container.read(path)[0]) == longest


@pytest.mark.parametrize(
    ("note", "cause"),
    [
        ("a" * 5000, "description takes .* bytes"),
        (functools.reduce(lambda inner, _: [inner], range(70), 1), "more than 64 levels"),
    ],
    ids=["long", "deep"],
)
def test_saving_refuses_an_attribute_that_loading_would(note, cause, path, monkeypatch):
    monkeypatch.setattr(container, "_MAX_HEADER_BYTES", 5000)
    model = pynet.Sequential([pynet.Input((1,)), Noted()])
    model.save(path)
    earlier, model.layers[0].note = path.read_bytes(), note
    with pytest.raises(ValueError, match=f"would not load again.*{cause}"):
        model.save(path)
    assert path.read_bytes() == earlier


def test_saving_weights_refuses_too_long_a_description(path, monkeypatch):
    monkeypatch.setattr(container, "_MAX_HEADER_BYTES", 5000)
    model = pynet.Sequential([pynet.Input((1,)), layers.Dense(1, name="a" * 5000)])
    with pytest.raises(ValueError, match=r"would not load again.*description takes"):
        model.save_weights(path)
    assert not path.exists()


# From here on, the checksums are right.


@contextlib.contextmanager
def edited(source, target):
    text, arrays, _ = container.read(source)
    yield (description := json.loads(text))
    target.unlink(missing_ok=True)
    container.write(target, json.dumps(description), arrays)


def places(data):
    """Yield the container and the key of every value in some plain data."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, list | dict):
            yield from places(value)


@contextlib.contextmanager
def allocating_little(monkeypatch):
    sizes, allocate = [0], pynet._core.Storage
    with monkeypatch.context() as patch:
        patch.setattr(pynet.ir.leaves, "Storage", lambda size: sizes.append(size) or allocate(size))
        tracemalloc.start()
        try:
            yield
            assert tracemalloc.get_traced_memory()[1] + max(sizes) < 10e6
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("case", DETERMINISTIC + STOCHASTIC, ids=str)
def test_a_huge_number_anywhere_in_a_layer_allocates_nothing(case, path, monkeypatch):
    inputs = unwrap([pynet.Input(shape) for shape in case.shapes])
    pynet.Model(inputs, apply(case.make(pynet), inputs)).save(path)
    text, arrays, _ = container.read(path)
    description = json.loads(text)
    with allocating_little(monkeypatch):
        for holder, key in places(description["objects"]):
            if type(number := holder[key]) is int and key not in ("$object", "tensor"):
                holder[key] = 60_000_000
                contents = json.dumps(description), dict(arrays), container.VERSION
                monkeypatch.setattr(container, "read", lambda _, contents=contents: contents)
                with contextlib.suppress(ValueError):
                    load_model(path)
                holder[key] = number


def test_absurd_sizes_are_refused_by_name(good, path, monkeypatch):
    with edited(good, path) as description:
        holder, key = next(place for place in places(description) if place[1] == "units")
        holder[key] = 10**12
    with allocating_little(monkeypatch):
        assert_refused(path, "kernel' would take 5000000000000 numbers, more than the file holds")
        assert_refused(beside(good, (2**62).to_bytes(8, "little") + b"{}"), "header of 4611")
        header = b'{"w":{"dtype":"F32","shape":[%d],"data_offsets":[0,%d]}}' % (2**40, 2**42)
        assert_refused(beside(good, len(header).to_bytes(8, "little") + header), "cut short")


@pytest.mark.parametrize("depth", [70, 100_000])
def test_absurd_nesting_of_values(depth, path):
    container.write(path, "[" * depth + "]" * depth, {})
    assert_refused(path, "nested more than 64 levels deep")


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        (lambda n: [n - 1], "nested more than 32 deep"),
        (lambda n: [n - 1, n - 1], "unfold into more than"),
        (lambda n: [n], "doesn't come before it"),
    ],
)
def test_absurd_nesting_of_models(inner, cause, good, path):
    with edited(good, path) as description:
        objects = description["objects"]
        for number in range(len(objects), len(objects) + 99):
            config = {"layers": [{"$object": n} for n in inner(number)]}
            objects.append({"class": {"$built_in": "models.Sequential"}, "config": config})
        description["model"] = {"$object": number}
    assert_refused(path, cause)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ({"$built_in": "math.sqrt"}, "pynet has no math.sqrt"),
        ({"$built_in": "models.load_model"}, "pynet has no models.load_model"),
        ({"$built_in": "models.save_model"}, "pynet has no models.save_model"),
        ({"$built_in": "ops.one_hot"}, "pynet has no ops.one_hot"),
        ({"$custom": "print"}, "needs your own print"),
        ("print", "unknown function 'print'"),
        ({"class_name": "Monitor"}, "outside its list of objects"),
        ({"$code": "1"}, "unknown kind"),
    ],
)
def test_a_name_reaches_only_what_is_listed(function, cause, path):
    pynet.Sequential([layers.Lambda(pynet.ops.exp)]).save(path)
    with edited(path, path) as description:
        description["objects"][0]["config"]["function"] = function
    assert_refused(path, cause)


WRONG_VALUES = [None, -1, 0, 1, 7, 0.5, "x", [], [1], {}]

# An edit may describe a model that a user could make too, and that `fit` then rightly refuses.
# Each entry has the places of such edits, and the error.
UNDERSTOOD = {
    r"training/loss": "the model has no loss",
    r".*/config(/from_logits)?": "cross-entropy needs probabilities",
    r".*/config/axis": "axis=[07] is not supported|axis 7 is out of range",
    r".*/args/1(/slice/.)?": r"concatenate: shapes \(32, 4\), \(\d+, 2\)",  # a slice drops rows
}


def routes(data, *above):
    """Yield the keys that lead to every value in some plain data."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield *above, key
        if isinstance(value, list | dict):
            yield from routes(value, *above, key)


def routes_in(path):
    """Return the routes through a file's description, by names such as "training/loss"."""
    with safetensors.safe_open(path, "np") as file:
        description = json.loads(file.metadata()["description"])
    return {"/".join(map(str, route)): route for route in routes(description)}


def assert_trains(model):
    """Train a relative of `models.branches` on data that suits its own inputs and outputs."""
    rng = np.random.default_rng(0)
    x, y = (
        {name: rng.normal(size=(64, width or 5)) for name, (_, width) in shapes.items()}
        for shapes in (model.input_shape, model.output_shape)
    )
    y["kind"] = y["kind"].argmax(-1)
    before = model.get_weights()
    epochs = model.optimizer.gradient_accumulation_steps or 1  # enough for an update
    history = model.fit(x, y, epochs=epochs, verbose=0).history
    after = model.get_weights()
    for values in (*history.values(), *after, *model.predict(x, verbose=0).values()):
        assert np.isfinite(values).all()
    has_moved = not all(map(np.array_equal, before, after))
    assert has_moved or float(model.optimizer.learning_rate) == 0


def assert_is_refused_or_trains(good, place, route, value):
    path = good.with_name("bad.pynet")
    with edited(good, path) as description:
        functools.reduce(operator.getitem, route[:-1], description)[route[-1]] = value
    try:
        model = load_model(path)
    except ValueError as error:
        assert str(error).startswith(f"cannot load {path}: ")
        return
    try:
        assert_trains(model)
    except ValueError as error:
        causes = [cause for where, cause in UNDERSTOOD.items() if re.fullmatch(where, place)]
        if not any(re.search(cause, str(error)) for cause in causes):
            raise


@pytest.mark.parametrize("value", WRONG_VALUES, ids=repr)
def test_any_wrong_value_in_the_description_gives_an_error_or_a_model_that_runs(value, good):
    for place, route in routes_in(good).items():
        try:
            assert_is_refused_or_trains(good, place, route, value)
        except Exception as error:
            error.add_note(f"with {place} = {value!r}")
            raise
