import pytest


@pytest.fixture
def tiled(isa, dtype):
    """Say whether Winograd's method exists for this device and type."""
    return isa != "cuda" and dtype == "float32"
