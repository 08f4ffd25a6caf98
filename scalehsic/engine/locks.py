"""One run at a time. The lock of a run that died clears itself."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from upath import UPath

from scalehsic.errors import BusyError
from scalehsic.files import DELETED_ON_NFS, is_local, make_folder, names_in, remove, unique

LOCK = ".lock"
LEASE = 60.0  # seconds without renewal after which a lock in an object store is free


class Lock:
    """The right to write in `folder`.

    On a disk it is the kernel's file lock. In an object store it is a lease that a thread renews.
    Leases are numbered and each number can be created once, so only one run takes over a dead one.
    """

    def __init__(self, folder: UPath, what: object) -> None:
        self.folder = folder
        self.busy = BusyError(f"Another run is using {what}. Try again when it has finished.")
        self.stop = threading.Event()
        self.removing = False

    def __enter__(self) -> Self:
        if is_local(self.folder):
            from filelock import FileLock, Timeout

            self.file = FileLock((make_folder(self.folder) / LOCK).path, blocking=False)
            try:
                self.file.acquire()
            except (Timeout, FileNotFoundError):  # the holder may just have removed the folder
                raise self.busy from None
            return self
        last = self._last()
        if last and self._alive(self.folder / LOCK / str(last)):
            raise self.busy
        self.number, self.token = last + 1, unique()
        self.lease = self.folder / LOCK / str(self.number)
        try:
            self._write("create")
        except OSError:
            if self._last() > last:
                raise self.busy from None
            raise
        self.renewer = threading.Thread(target=self._renew, daemon=True)
        self.renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        if is_local(self.folder):
            self._release_file()
            return
        self.stop.set()
        self.renewer.join()
        with suppress(OSError, BusyError):  # it will run out by itself
            self.verify()
            remove(self.folder / LOCK)

    def remove_folder(self) -> None:
        """Empty the folder now. The lock itself, and so the folder, goes when it is released."""
        self.removing = True
        for name in names_in(self.folder) - {LOCK}:
            remove(self.folder / name)

    def _release_file(self) -> None:
        """NFS keeps a folder with an open file, so close the lock before removing its folder."""
        folder = Path(self.folder.path)
        with suppress(OSError):
            if self.removing:  # while it is held, or it might by now be another run's lock
                (folder / LOCK).unlink()
        self.file.release()
        with suppress(OSError):  # another run has come, or a reader still has a file open
            if self.removing:
                for closed in folder.glob(f"{DELETED_ON_NFS}*"):
                    closed.unlink()
                folder.rmdir()

    def verify(self) -> None:
        """Refuse to go on if this process stalled for so long that another took its place."""
        if is_local(self.folder):
            return
        if self._last() != self.number or self.token not in self.lease.read_text():
            raise self.busy

    def _last(self) -> int:
        return max((int(n) for n in names_in(self.folder / LOCK) if n.isdigit()), default=0)

    def _write(self, mode: str) -> None:
        owner = {"host": _host(), "pid": os.getpid(), "token": self.token, "renewed": time.time()}
        self.lease.fs.pipe_file(self.lease.path, json.dumps(owner).encode(), mode=mode)

    def _renew(self) -> None:
        while not self.stop.wait(LEASE / 6):
            with suppress(OSError, BusyError):
                self.verify()
                self._write("overwrite")

    @staticmethod
    def _alive(lease: UPath) -> bool:
        import psutil

        try:
            owner = json.loads(lease.read_bytes())
        except FileNotFoundError:
            return False
        if owner["host"] == _host() and not psutil.pid_exists(owner["pid"]):
            return False
        return bool(time.time() - owner["renewed"] < LEASE)


def _host() -> str:
    """Names the set of processes whose ids this one can see."""
    space = UPath("/proc/self/ns/pid")
    return f"{socket.gethostname()} {space.readlink() if space.is_symlink() else ''}"
