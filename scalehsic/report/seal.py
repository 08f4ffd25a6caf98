"""A checksum at the end of a page, which tells our own pages from those that a person changed."""

import hashlib

_SEAL = b"\n<!-- sha256 of all above: "


def sealed(page: bytes) -> bytes:
    return page + _SEAL + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


def is_untouched(page: bytes) -> bool:
    """Whether this is a page as scalehsic wrote it, which a new one may therefore replace."""
    body, seal, _ = page.rpartition(_SEAL)
    if seal:
        return page == sealed(body)
    # The first release neither sealed its pages nor named a generator in them.
    return b'<header><p class="brand">scalehsic</p><h1>' in page and b'name="generator"' not in page
