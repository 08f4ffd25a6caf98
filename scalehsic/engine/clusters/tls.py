"""Certificates. Whoever can reach a Dask port can run code there, so every port asks for one."""

import os
from pathlib import Path
from typing import Any

from distributed import Security

from scalehsic.errors import InputError


def new_security() -> Any:
    """A key and a self-signed certificate, held in memory. They last a year."""
    return Security.temporary()  # type: ignore[no-untyped-call]


def write_certificate(security: Any, path: Path) -> None:
    """One file, readable by its owner alone, that serves as key, certificate and authority."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(security.tls_worker_key + security.tls_worker_cert)


def read_certificate(path: str) -> Any:
    if not os.access(path, os.R_OK):
        raise InputError(f"Cannot read {path}. `scalehsic certificate FILE` makes a certificate.")
    files = {"tls_ca_file": path, "tls_client_cert": path}
    return Security(require_encryption=True, **files)  # type: ignore[no-untyped-call]
