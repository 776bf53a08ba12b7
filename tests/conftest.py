import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector_what_is_imported():
    """Building graphs triggers many full collections, and each would walk all of TensorFlow's modules."""
    yield
    gc.collect()
    gc.freeze()
