"""Files behind a URL read as they do on disk."""

import functools
import http.server
import os
import threading

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from upath import UPath

from scalehsic import InputError, open_data
from scalehsic.data import deferred
from scalehsic.data.identity import fingerprint
from scalehsic.data.open import as_source
from scalehsic.data.work import Work

X = np.arange(12.0).reshape(4, 3) / 8

WRITE = {
    "t.csv": lambda path: pd.DataFrame(X, columns=list("abc")).to_csv(path, index=False),
    "t.csv.gz": lambda path: pd.DataFrame(X, columns=list("abc")).to_csv(path, index=False),
    "t.parquet": lambda path: pd.DataFrame(X, columns=list("abc")).to_parquet(path),
    "t.npy": lambda path: np.save(path, X),
    "t.nc": lambda path: xr.DataArray(X, name="v").to_netcdf(path),
}


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if "broken" not in self.path:
            return super().do_GET()
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\nv\n1\n2\n")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name, write in WRITE.items():
        write(folder / name)
    return folder


@pytest.fixture(scope="module")
def server(served):
    handler = functools.partial(Handler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("small", [0, 100])
@pytest.mark.parametrize("name", WRITE)
def test_a_served_file_is_read(name, small, server, tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", small)
    data = as_source(f"{server}/{name}?token=secret", "x", Work(workdir=lambda: UPath(tmp_path)))
    np.testing.assert_array_equal(data.read(), X)
    assert data.name == data.origin == f"{server}/{name}"


def test_a_secret_in_a_url_stays_out_of_messages(server):
    with pytest.raises(InputError, match="does not exist") as caught:
        open_data(f"{server}/absent.csv?token=secret")
    assert "secret" not in str(caught.value)


def test_a_served_file_is_known_by_its_bytes(server, served, tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "SMALL", 0)
    url, keys = f"{server}/changing.csv", []
    for value in (1, 1, 2):
        (served / "changing.csv").write_text(f"v\n{value}\n")
        os.utime(served / "changing.csv", (1e9, 1e9))
        keys.append(fingerprint(f"{url}?signature={len(keys)}"))
        assert as_source(url, "x", Work(workdir=lambda: UPath(tmp_path))).read()[0, 0] == value
    assert keys[0] == keys[1] != keys[2]
    assert len(list(tmp_path.glob("ingested/*.zarr"))) == 2


def test_a_download_that_breaks_off_is_refused(server):
    with pytest.raises(InputError, match="cannot be downloaded") as caught:
        open_data(server.replace("//", "//me:secret@") + "/broken.csv?token=secret")
    assert "secret" not in str(caught.value)
