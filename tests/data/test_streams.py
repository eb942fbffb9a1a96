"""Every reader of batches takes every source of them, whole or not at all."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import pynet
from pynet import layers, plot
from pynet.utils import PyDataset
from tests.training.common import classification, classifier

X, Y = classification(23)
BATCHES = [(X[i : i + 4], Y[i : i + 4]) for i in range(0, 23, 4)]


class Numbered:
    """Slices, which raise no IndexError past the end."""

    def __init__(self, error=None, length=6):
        self.error, self.length, self.asked = error, length, []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        assert index < 6
        if self.error and index == 2:
            raise self.error
        self.asked.append(index)
        return X[4 * index : 4 * index + 4], Y[4 * index : 4 * index + 4]


class Slices(Numbered, PyDataset):
    shape = (3,)


class Endless(Slices):
    def __iter__(self):
        return self

    def __next__(self):
        raise AssertionError("a data set is read by number")


class Counted(PyDataset):
    num_batches = 6
    error, __getitem__ = None, Numbered.__getitem__

    def __init__(self):
        self.asked = []


class Unsized(PyDataset):
    def __getitem__(self, index):
        return BATCHES[index]


class Loader:
    """Yields lists, as PyTorch's does."""

    def __init__(self, length=6, stop=6):
        self.length, self.stop = length, stop

    def __len__(self):
        return self.length

    def __iter__(self):
        return map(list, BATCHES[: self.stop])


def torch_loader():
    data = pytest.importorskip("torch.utils.data")
    return data.DataLoader(list(zip(X, Y, strict=True)), 4)


def adapted(x):
    layer = layers.Normalization()
    layer.adapt(x)
    return layer(X)


def trained(*data, **kwargs):
    model = classifier()
    model.fit(*data, batch_size=4, shuffle=False, verbose=0, **kwargs)
    return model


def embedded(x):
    return (
        plot.embedding(classifier(), 0, x, ax=Figure().add_subplot()).collections[0].get_offsets()
    )


SOURCES = {
    "data set": Slices,
    "length from NumPy": lambda: Slices(length=np.ceil(23 / 4)),
    "data set that iterates": Endless,
    "num_batches": Counted,
    "no length": Unsized,
    "len and getitem": Numbered,
    "generator": lambda: (batch for batch in BATCHES),
    "list": BATCHES.copy,
    "loader": Loader,
    "length in rows": lambda: Loader(23),
    "length too low": lambda: Loader(5),
    "torch": torch_loader,
}
READERS = {
    "fit": lambda *data: trained(*data).predict(X),
    "validate": lambda x, *y: trained(X, Y, validation_data=(x, *y) if y else x).history.history[
        "val_loss"
    ],
    "evaluate": lambda *data: classifier().evaluate(*data, verbose=0),
    "predict": lambda x, *_: classifier().predict(x),
    "predict_classes": lambda x, *_: classifier().predict_classes(x),
    "adapt": lambda x, *_: adapted(x),
    "embedding": lambda x, *_: embedded(x),
}
for_each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@for_each_reader
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_batches_give_the_result_of_their_rows(source, read):
    assert_allclose(read(source()), read(X, Y), atol=1e-5)


@for_each_reader
def test_a_source_that_ends_early_is_an_error(read):
    for cls in Slices, Numbered:
        for error in StopIteration, IndexError:
            with pytest.raises(ValueError, match=f"6 batches .* {error.__name__}.* batch 2"):
                read(cls(error))
    with pytest.raises(ValueError, match=r"6 batches .* ended after 2"):
        read(Loader(stop=2))
    with pytest.raises(ValueError, match=r"length of a Slices must be an integer.* 5\.75"):
        read(Slices(length=23 / 4))


def test_steps_may_stop_before_the_end_or_go_round():
    assert len(classifier().predict(Slices(StopIteration), steps=2)) == 8
    assert trained(Loader(stop=2), steps_per_epoch=5).optimizer.iterations.numpy() == 5


def test_an_iterator_may_be_partly_used():
    batches = iter(torch_loader())
    next(batches)
    assert len(classifier().predict(batches)) == 19


def test_a_loop_over_a_data_set_stops_at_its_length():
    assert [len(x) for x, _ in Slices()] == [4, 4, 4, 4, 4, 3]


@pytest.mark.parametrize("cls", [Slices, Endless, Numbered, Counted])
def test_fit_shuffles_numbered_batches(cls):
    classifier().fit(batches := cls(), epochs=2, verbose=0)
    first, second = batches.asked[:6], batches.asked[6:]
    assert sorted(first) == sorted(second) == list(range(6))
    assert first != second


def test_adapt_takes_a_list_of_inputs_or_of_a_loader_s_batches():
    for batches in [x for x, _ in BATCHES], list(Loader()):
        assert_allclose(adapted(batches), adapted(X), atol=1e-6)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: classifier()(x),
        lambda x: classifier().train_on_batch(x, Y),
        lambda x: classifier().fit(X, x),
        lambda x: layers.Dense(1)(x),
        lambda x: pynet.estimators.SGDClassifier().fit(x, Y),
        lambda x: pynet.estimators.SGDClassifier().fit(X, x),
        lambda x: plot.confusion_matrix(x, Y),
        lambda x: plot.images(x),
        pynet.ops.sum,
        pynet.utils.to_categorical,
    ],
)
def test_what_needs_an_array_says_so(read):
    with pytest.raises(TypeError, match="must be an array or a table, not a Numbered"):
        read(Numbered())
