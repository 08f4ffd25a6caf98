import pytest

from scalehsic.data import deferred


@pytest.fixture(params=["held", "copied"])
def held_or_copied(request, monkeypatch):
    """Runs a test with its files held in memory, and again with them copied as large ones are."""
    if request.param == "copied":
        monkeypatch.setattr(deferred, "SMALL", 0)
