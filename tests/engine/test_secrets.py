"""A password or a signed query in a URL is never shown or stored."""

import logging
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalehsic as sh
from scalehsic.errors import explain, log, redact


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:pw@host/t.csv?sig=a%2Fb&x=1", "https://host/t.csv"),
        ("s3://KEY:se/cr+et@bucket/t.zarr", "s3://bucket/t.zarr"),
        ("https://token@host:8443/t.csv#access_token=pw", "https://host:8443/t.csv"),
        ("HTTP://host/t.csv?pw", "HTTP://host/t.csv"),
        ("https://host/my table.csv?sig=pw", "https://host/my table.csv"),
        ("https://host?mail=me@pw.org&sig=pw", "https://host"),
        ("https://host:80?mail=me@pw.org&sig=pw", "https://host:80"),
        ("https://me:p@host/t.csv?mail=me@pw.org", "https://host/t.csv"),
        ("simplecache::ftp://me:p@ss@host/t", "simplecache::ftp://host/t"),
        ("403, url='http://a/x?k=pw', then az://b?sig=pw.", "403, url='http://a/x', then az://b."),
    ],
)
def test_secrets_go_and_the_sentence_stays(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/me@site.org/q?.csv",
        "http://[::1]:80/@me/t.csv",
        "http://host:8080/a@b.csv",
        "what?a=b.csv",
        "There is no http://host/t.cvs. Did you mean 't.csv'? Ask me@site.org.",
    ],
)
def test_text_without_a_secret_is_left_alone(text):
    assert redact(text) == text


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("Z9/+=%@:#?&'.-", max_size=8), st.sampled_from(["https", "s3", "sftp"]))
def test_no_character_in_a_secret_lets_it_through(middle, scheme):
    secret = f"Z{middle}Z"
    for url in (f"{scheme}://me:{secret}@host/t.csv", f"{scheme}://host/t.csv?sig={secret}"):
        assert redact(f"Cannot read {url!r}: gone.").replace('"', "'") == (
            f"Cannot read '{scheme}://host/t.csv': gone."
        )


def test_errors_and_log_records_redact_themselves(caplog):
    url = "https://me:SECRET@host/t.csv?sig=SECRET"
    sent = pickle.loads(pickle.dumps(sh.InputError(f"No {url}")))  # as from a worker
    assert str(sent) == str(sh.BusyError(f"No {url}")) == "No https://host/t.csv"
    assert explain(TimeoutError(url)) == "TimeoutError: https://host/t.csv"
    with caplog.at_level(logging.INFO, "scalehsic"):
        log.info("Reading %s", url, exc_info=OSError(url))
    assert caplog.text.count("https://host/t.csv") == 2 and "SECRET" not in caplog.text
