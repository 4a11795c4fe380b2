"""Every chain of the corpus gives the oracle's offsets, by every route."""

import math

import numpy as np
import pytest

import viewstack as vs
from tests import oracle
from tests.support import chains
from tests.support.chains import assert_same


@pytest.mark.parametrize("path", chains.CORPUS, ids=lambda path: path.stem)
def test_chains_give_the_oracles_offsets(path, worker):
    for chain in chains.read(path):
        if chain.get("refuse"):
            with pytest.raises(vs.ShapeError):
                chains.build(chain)
            continue
        expected = oracle.offsets(chain)
        view = chains.build(chain)
        loaded = vs.loads(vs.dumps(view))
        cells = np.arange(math.prod(chain["shape"]), dtype=np.int64).reshape(chain["shape"])
        assert loaded == view, chain
        assert (len(view.simplify().blocks) == 1) == chain["one_block"], chain
        assert_same(vs.offsets(view.simplify()), expected, chain)
        assert_same(vs.offsets(view), expected, chain)
        assert_same(vs.offsets(loaded), expected, chain)
        assert_same(vs.offsets(view, executor=worker), expected, chain)
        assert_same(vs.gather(cells, view, -1), expected, chain)
        assert_same(chains.run_rendered(view, expected.shape), expected, chain)


def test_the_corpus_is_whole():
    assert sum(len(chains.read(path)) for path in chains.CORPUS) == 2430
