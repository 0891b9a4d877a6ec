"""Reading point files: raw float32 (.bin), NumPy's (.npy) and PCL's (.pcd)."""

import io
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.errors import FileError, RefusedFile

SUFFIXES = (".bin", ".npy", ".pcd")
MAX_BYTES = 2**30


def read_points(path: str | Path, declared: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """(N, len(`wanted`)) float32, without rows that are not finite. A .pcd file names its columns itself."""
    try:
        if (size := Path(path).stat().st_size) > MAX_BYTES:
            raise RefusedFile(path, "a point file may hold up to 1 GB. Cut it into tiles")
        suffix = Path(path).suffix.lower()
        if suffix == ".pcd":
            declared, table = _read_pcd(Path(path).read_bytes())
        elif suffix == ".npy":
            table = np.load(path)
            declared = wanted if table.shape[1:] == (len(wanted),) != (len(declared),) else declared
        elif suffix != ".bin":
            raise ValueError(f"a point file must end in one of {', '.join(SUFFIXES)}")
        elif fault := size_fault(size, declared):
            raise ValueError(fault)
        else:
            table = np.fromfile(path, "<f4").reshape(-1, len(declared))
        return chosen_columns(table, declared, wanted)
    except OSError as error:
        raise FileError(path, str(error.strerror)) from None
    except KeyError as error:
        raise FileError(path, f"its header lacks a valid {error}") from None
    except (ValueError, TypeError, EOFError, IndexError, struct.error) as error:
        raise FileError(path, str(error)) from None


def size_fault(size: int, columns: Sequence[str]) -> str | None:
    """What is wrong with a .bin file of `size` bytes."""
    if size and not size % (4 * len(columns)):
        return None
    return f"it is cut short, or has other columns: {size} bytes are no whole points of float32 {', '.join(columns)}"


def chosen_columns(table: np.ndarray, declared: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    if table.ndim != 2 or table.shape[1] != len(declared):
        raise ValueError(f"its shape is {table.shape}, but the points should have the columns {', '.join(declared)}")
    if lacking := [name for name in wanted if name not in declared]:
        raise ValueError(f"it has the columns {', '.join(declared)}, and lacks {', '.join(lacking)}")
    points = table[:, [list(declared).index(name) for name in wanted]].astype(np.float32)
    return points if (finite := np.isfinite(points)).all() else points[finite.all(axis=1)]


def check_layout(path: str | Path, columns: Sequence[str]) -> None:
    """A .bin file of doubles reads as huge numbers, and one of other columns has the same values in every second."""
    if Path(path).suffix.lower() != ".bin":
        return
    points = read_points(path, columns, columns)
    if (np.abs(points) > 1e12).sum() > 0.02 * points.size:
        raise FileError(path, "its values do not look like float32. Save them with points.astype('float32').tofile")
    if len(points) > 1000 and len(columns) > 3:
        spread = np.percentile(points[:, :4].astype(float), (10, 30, 70, 90), axis=0)
        if (np.abs(spread[:, :2] - spread[:, 2:]) < 0.05 * np.ptp(spread, axis=0)[:2]).all():
            raise FileError(path, f"its values do not look like the {len(columns)} columns {', '.join(columns)}")


def _read_pcd(content: bytes) -> tuple[list[str], np.ndarray]:
    stream, header = io.BytesIO(content), dict[str, list[str]]()
    while "DATA" not in header and (line := stream.readline()):
        key, *values = line.decode("utf-8-sig", "replace").split() or [""]
        header[key.upper()] = values
    names, count, encoding = [name.lower() for name in header["FIELDS"]], int(header["POINTS"][0]), header["DATA"][0]
    widths = [int(width) for width in header.get("COUNT", ["1"] * len(names))]
    kinds = zip(header["TYPE"], header["SIZE"], widths, strict=True)
    record = np.dtype([(f"f{i}", f"<{kind.lower()}{size}", (width,)) for i, (kind, size, width) in enumerate(kinds)])
    fields: Any
    body, fields = stream.read(), record.fields
    if encoding.lower() == "ascii":
        table = np.array(body.split(), np.float64)
        if len(table) != count * sum(widths):
            raise ValueError(f"it is cut short, or does not hold the {count} points that its header says")
        return names, table.reshape(count, sum(widths))[:, np.cumsum([0, *widths[:-1]])]
    if is_packed := encoding.lower() == "binary_compressed":
        body = _unpacked(body[8 : 8 + struct.unpack_from("<I", body)[0]], min(count * record.itemsize, MAX_BYTES))
    if len(body) < count * record.itemsize:
        raise ValueError(f"it is cut short, and does not hold the {count} points that its header says")
    if is_packed:  # one whole field after another
        return names, np.column_stack([np.frombuffer(body, f[0], count, f[1] * count)[:, 0] for f in fields.values()])
    return names, np.column_stack([np.frombuffer(body, record, count)[name][:, 0] for name in fields])


def _unpacked(packed: bytes, size: int) -> bytes:
    """LZF: runs of plain bytes, and references to earlier ones."""
    out, at = bytearray(), 0
    while at < len(packed) - 1 and len(out) < size:
        if (control := packed[at]) < 32:
            out += packed[at + 1 : (at := at + control + 2)]
            continue
        is_long = control >> 5 == 7
        length, back = (
            (control >> 5) + 2 + is_long * packed[at + 1],
            (control & 31) * 256 + packed[at + 1 + is_long] + 1,
        )
        out += (out[-back:][:length] * (length // back + 1))[:length]
        at += 2 + is_long
    return bytes(out)
