"""Opening text, XML, JSON and YAML within stated limits. Nothing in a file is ever expanded or run."""

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeVar

import msgspec
import yaml
from lxml import etree

from toolbox.errors import FileError, RefusedFile

T = TypeVar("T")

MAX_SMALL_BYTES = 16 * 2**20
"""For one image's labels, and for a file of class names."""
MAX_LIST_BYTES = 512 * 2**20
"""For a list of images, and for a LabelMe file, which embeds its image."""
MAX_WHOLE_BYTES = 2 * 2**30
"""For a file that annotates a whole split."""
MAX_YAML_BYTES = 2 * 2**20
MAX_DEPTH = 64
MAX_ELEMENTS = 1_000_000
"""Of XML, for one image or track."""
_NO_MEMORY = "there is not enough memory to read it. Split it"


@contextmanager
def _opened(path: str, limit: int) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            if file.seek(0, 2) > limit:
                raise RefusedFile(path, f"it is larger than {limit // 2**20:,} MB, the limit for such a file. Split it")
            file.seek(0)
            yield file
    except MemoryError:
        raise RefusedFile(path, _NO_MEMORY) from None
    except OSError as error:
        raise FileError(path, str(error.strerror or error)) from None


def peek(path: str, size: int = 4096) -> bytes:
    """The two ends of a file, to tell its format by. Without NULs, so that UTF-16 is recognised too."""
    try:
        with open(path, "rb") as file:
            head = file.read(size)
            file.seek(max(len(head), file.seek(0, 2) - size))
            return (head + file.read()).replace(b"\0", b"")
    except OSError:
        return b""


def read_text(path: str, limit: int = MAX_SMALL_BYTES) -> str:
    with _opened(path, limit) as file:
        try:
            return file.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise RefusedFile(path, "it is not UTF-8 text. Save it with that encoding", line) from None


def read_lines(path: str) -> list[str]:
    """Stripped, without the blank ones."""
    return list(filter(None, map(str.strip, read_text(path).splitlines())))


def read_json(path: str, kind: type[T], limit: int) -> T:
    """Only the fields of `kind` are decoded. A number may be written as a string."""
    with _opened(path, limit) as file:
        data = file.read()
    try:
        return msgspec.json.decode(memoryview(data)[3 * data.startswith(codecs.BOM_UTF8) :], type=kind, strict=False)
    except MemoryError:
        raise RefusedFile(path, _NO_MEMORY) from None
    except RecursionError:
        raise RefusedFile(path, "it is nested far more deeply than any annotation file") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if isinstance(error, UnicodeDecodeError) or b"\0" in data[:4]:
            raise RefusedFile(path, "it is not UTF-8 text. Save it with that encoding") from None
        at = re.search(r"\(byte (\d+)\)", str(error))
        is_nan = at and re.match(rb"NaN|-?Infinity", data[int(at[1]) : int(at[1]) + 9])
        reason = "NaN and Infinity are not numbers in JSON" if is_nan else str(error)
        raise FileError(path, reason, data.count(b"\n", 0, int(at[1])) + 1 if at else None) from None


def read_yaml(path: str) -> Any:
    """Every scalar stays text, so a class may be called `no` or `007`."""
    text, depth = read_text(path, MAX_YAML_BYTES).replace("\t", "  "), 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if (tag := getattr(event, "tag", None)) or depth > MAX_DEPTH:
                fault = f"the tag {tag} is not allowed" if tag else f"it is nested more than {MAX_DEPTH} deep"
                raise RefusedFile(path, fault, event.start_mark.line + 1 if event.start_mark else None)
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise FileError(path, f"invalid YAML: {getattr(error, 'problem', error)}", mark and mark.line + 1) from None


def xml_children(path: str, limit: int) -> Iterator[Any]:
    """Each child of the root, whole, one at a time. Tags are in lower case, without namespaces."""
    depth = held = 0
    with _opened(path, limit) as file:
        events = etree.iterparse(file, ("start", "end"), resolve_entities=False, remove_comments=True, remove_pis=True)
        try:
            for event, element in events:
                if event == "end":
                    depth -= 1
                    if depth == 1:
                        yield element
                        held = 0
                        element.getparent().remove(element)
                    continue
                if not depth and (dtd := element.getroottree().docinfo.internalDTD) is not None and dtd.entities():
                    raise RefusedFile(path, "it declares XML entities, which are never expanded. Remove its DOCTYPE")
                depth, held = depth + 1, held + 1
                if depth > MAX_DEPTH or held > MAX_ELEMENTS:
                    fault = f"XML may nest {MAX_DEPTH} deep, and hold {MAX_ELEMENTS:,} elements for one image"
                    raise RefusedFile(path, fault, element.sourceline)
                if not element.tag.islower() or "}" in element.tag:
                    element.tag = element.tag.rpartition("}")[2].lower()
        except etree.XMLSyntaxError as error:
            # The parser has limits of its own, which it may reach before the events above arrive.
            kind = RefusedFile if re.search("depth|entity amplification", error.msg) else FileError
            raise kind(path, f"invalid XML: {error.msg}", error.lineno) from None


def number(text: str | None, what: str) -> float:
    """A finite number, with a decimal point or comma. Raises ValueError, naming `what`, for anything else."""
    text = (text or "").strip()
    if "," in text and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"{what} is {text!r}, in which the comma may mark decimals or thousands. Use a point")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{what} is {text[:40]!r}, not a number" if text else f"{what} is missing")
    return value
