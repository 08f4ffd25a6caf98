from collections import Counter

import numpy as np
import pandas as pd

import scalehsic as sh
from scalehsic.engine.blockstore import BlockStore
from scalehsic.screening import columns, discoveries


def test_a_screens_listing_opens_each_tiles_file_once(tmp_path, monkeypatch):
    def get_range(store, key, *rest, real=BlockStore.get_range):
        opened[store, key] += 1
        return real(store, key, *rest)

    def small_blocks(*arguments, real=columns.Plan.of):
        return columns.Plan(**vars(real(*arguments)) | {"size": 5})

    rng, opened = np.random.default_rng(0), Counter()
    table = rng.normal(size=(120, 60)) + 0.8 * rng.normal(size=(120, 1))
    monkeypatch.setattr(columns.Plan, "of", small_blocks)
    monkeypatch.setattr(discoveries, "_capacity", lambda budget: 200)
    monkeypatch.setattr(BlockStore, "get_range", get_range)
    gathered = sh.screen(table, keep="pairs", runtime=sh.Runtime(workers=1, workdir=tmp_path))
    tiles = [count for (store, _), count in opened.items() if store is next(iter(opened))[0]]
    assert tiles == [1] * 78 and len(gathered.pairs) == gathered.discoveries > 1000
    monkeypatch.setattr(discoveries, "_FEW_TILES", 100)
    pd.testing.assert_frame_equal(gathered.pairs, sh.screen(table, keep="pairs").pairs)
