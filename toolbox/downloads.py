"""Fetching a file, under a progress bar."""

import http.client
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toolbox.console import log, track
from toolbox.files import replacing


@contextmanager
def downloading(url: str, path: Path) -> Iterator[Path]:
    """Gives the fetched file to be checked. It becomes `path` unless that raises. Any failure here is an OSError."""
    log.info(f"Downloading {url}")
    with replacing(path) as temporary:
        try:
            with urllib.request.urlopen(url, timeout=20) as response, temporary.open("wb") as file:
                size = int(response.headers.get("Content-Length", 0))
                file.writelines(track(iter(lambda: response.read(2**20), b""), "MB", -(-size // 2**20)))
        except (ValueError, http.client.HTTPException) as error:
            raise OSError(error) from error
        yield temporary
