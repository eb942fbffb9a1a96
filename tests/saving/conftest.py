import pytest

import pynet


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pynet"


@pytest.fixture
def reloaded(path):
    """Give a function that saves a model and loads it again."""

    def reloaded(model, *own, **options):
        model.save(path)
        return pynet.models.load_model(path, {thing.__name__: thing for thing in own}, **options)

    return reloaded
