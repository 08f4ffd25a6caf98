"""Files behind a URL read as they do on disk."""

import functools
import http.server
import threading

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from upath import UPath

from scalehsic import InputError, open_data
from scalehsic.data import deferred
from scalehsic.data.open import as_source

X = np.arange(12.0).reshape(4, 3) / 8

WRITE = {
    "t.csv": lambda path: pd.DataFrame(X, columns=list("abc")).to_csv(path, index=False),
    "t.csv.gz": lambda path: pd.DataFrame(X, columns=list("abc")).to_csv(path, index=False),
    "t.parquet": lambda path: pd.DataFrame(X, columns=list("abc")).to_parquet(path),
    "t.npy": lambda path: np.save(path, X),
    "t.nc": lambda path: xr.DataArray(X, name="v").to_netcdf(path),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("aiohttp")
    folder = tmp_path_factory.mktemp("served")
    for name, write in WRITE.items():
        write(folder / name)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("small", [0, 100])
@pytest.mark.parametrize("name", WRITE)
def test_a_served_file_is_read(name, small, server, tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", small)
    data = as_source(f"{server}/{name}?token=secret", "x", UPath(tmp_path))
    np.testing.assert_array_equal(data.read(), X)
    assert data.name == data.origin == f"{server}/{name}"


def test_a_secret_in_a_url_stays_out_of_messages(server):
    with pytest.raises(InputError, match="does not exist") as caught:
        open_data(f"{server}/absent.csv?token=secret")
    assert "secret" not in str(caught.value)
