import lzma
import pickle

import numpy as np
import pytest

from tests.stored import classes


@pytest.mark.skipif(not classes.PATH.exists(), reason="The classes hold another Python's bytecode.")
def test_the_classes_of_e469cfd_compute_what_they_did():
    stored = pickle.loads(lzma.decompress(classes.PATH.read_bytes()))
    assert len(stored) == 4
    for cls, expected in stored:
        np.testing.assert_allclose(classes.results(cls), expected, 1e-5)
