"""Opening a data set that comes as a ZIP."""

import hashlib
import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from toolbox.console import log, track
from toolbox.data.formats.walking import MAX_FILES
from toolbox.errors import FileError, RefusedFile
from toolbox.files import cache_dir, signature

_MAX_RATIO = 200
"""Images hardly compress, and labels to about a tenth."""
_UTF8_FLAG = 0x800


def unpacked(archive: Path) -> Path:
    """A folder in the cache that holds the archive's files. It is made once for each version of the archive."""
    key = hashlib.sha256(repr((str(archive), signature(str(archive)))).encode()).hexdigest()[:16]
    folder = cache_dir("archives") / key
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            log.info(f"Unpacking {archive} into {folder}")
            partial = folder.with_suffix(".partial")
            try:
                _extract(archive, partial)
                partial.rename(folder)
            except (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                raise FileError(archive, f"{error}. Unpack it yourself, and give the folder") from None
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    # An archive of one folder is that folder.
    inside = [path for path in folder.iterdir() if path.name != "__MACOSX" and not path.name.startswith(".")]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def _extract(archive: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(archive) as opened:
        members = opened.infolist()
        size = sum(member.file_size for member in members)
        if len(members) > MAX_FILES or size > max(2**28, _MAX_RATIO * archive.stat().st_size):
            limits = f"{MAX_FILES:,} files and {_MAX_RATIO} times its own size"
            raise RefusedFile(archive, f"a ZIP may unpack to {limits}. Unpack it yourself, and give the folder")
        if size > shutil.disk_usage(folder).free:
            raise RefusedFile(archive, f"its {size / 2**30:.1f} GB do not fit in {folder.parent}. Set DETBOX_CACHE")
        for member in track(members, "Unpacking", len(members)):
            # macOS writes UTF-8 names without saying so, and PowerShell writes backslashes.
            with suppress(UnicodeError):
                if not member.flag_bits & _UTF8_FLAG:
                    member.filename = member.filename.encode("cp437").decode()
            member.filename = member.filename.replace("\\", "/")
            opened.extract(member, folder)  # which keeps every name inside the folder
