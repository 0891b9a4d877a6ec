"""By default glibc hands each large tensor back to the system, and the next batch pays to have it zeroed again."""

import ctypes
import platform

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_DEFAULT_MMAP_MAX, _LARGEST_THRESHOLD = 65536, 2**25
_SOME = 2**29


def keep_freed_memory(all_of_it: bool) -> None:
    """For the whole process: `all_of_it`, or half a gigabyte, of blocks up to 32 MB."""
    if _LIBC:
        _LIBC.mallopt(_MMAP_MAX, 0 if all_of_it else _DEFAULT_MMAP_MAX)
        _LIBC.mallopt(_MMAP_THRESHOLD, _LARGEST_THRESHOLD)
        _LIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1 if all_of_it else _SOME)


def release_freed_memory() -> None:
    if _LIBC:
        _LIBC.malloc_trim(0)
