"""Giving each role, train, val or test, its images from one data set."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from toolbox.console import log
from toolbox.data.catalog.source import Reading, Split
from toolbox.data.catalog.splitting import hold_out
from toolbox.data.formats.roles import role_of
from toolbox.errors import UserError, listing
from toolbox.structures.problems import Problem


@dataclass
class Roles:
    reading: Reading
    named: Mapping[str, Sequence[str]]
    """The splits that the config names for a role."""
    held_out: Split | None = None
    """The val split, if it had to be made."""

    def __post_init__(self) -> None:
        # Not an error until it is used: COCO's recipe names test-dev, which few users download.
        if unknown := [name for name in self.named.get("test", ()) if name not in self.reading.readers]:
            log.info(f"data.test.split names {listing(unknown)}, which {self.reading.root} lacks.")

    def names(self, role: str) -> list[str]:
        """The data set's own splits for `role`, or for a split asked for by name."""
        if role not in self.reading.defaults:
            return [role]
        names = self.named.get(role) or self.reading.defaults[role]
        if role == "val" and not self.named.get(role):
            names = [name for name in names if name not in self.names("train")]
            if names and role_of(names[0]) == "test" and not self.reading.annotations(names[0]).labelled:
                return []
        return list(names)

    def for_training(self, wanted: Collection[str], fraction: float, seed: int) -> dict[str, Split]:
        """`train`, and those of `val` and `test` that are `wanted`. A test split that serves as val is not repeated."""
        train, val, test = map(self.names, ("train", "val", "test"))
        splits = {"train": self._read("train", train)}
        if not val:
            whole = splits["train"]
            mask = hold_out(whole.index.files.tolist(), whole.facts, whole.index.has_objects(), fraction, seed)
            splits["train"], self.held_out = whole.keep(~mask), whole.keep(mask)
            log.info(
                f"{self.reading.root} has no val split, so {mask.sum()} of its {len(mask)} images are held out."
                + " To train on them too, set data.val_fraction=0." * bool("val" not in wanted and fraction)
            )
        elif not self.named.get("train") and role_of(train[0]) == "trainval" and role_of(val[0]) == "val":
            splits["train"] = splits["train"].keep(
                ~np.isin(splits["train"].index.files, self._read("val", val).index.files)
            )
        if "val" in wanted:
            splits["val"] = self.held_out or self._read("val", val)
            if val and not self.named.get("val") and role_of(val[0]) == "test":
                log.info(f"{self.reading.root} has no val split, so validation uses {listing(val)}.")
        if "test" in wanted and test and test not in (val, train):
            splits["test"] = self._read("test", test)
        return splits

    def unused(self) -> list[Problem]:
        """Splits whose names say nothing of a role, beside ones that do."""
        used = {name for role in self.reading.defaults for name in self.names(role)}
        idle = [name for name in self.reading.readers if name not in used and not role_of(name)]
        kind = "images that are in neither train, val nor test, left out (data.train.split takes a list)"
        indexes = {name: self.reading.annotations(name) for name in idle if not self.named.get("train")}
        return [
            Problem(kind, str(index.origins[0]), f"one of {len(index)} in the split {name!r}")
            for name, index in indexes.items()
            if len(index)
        ]

    def for_testing(self, split: str, images: bool, digests: Sequence[int], files: Sequence[str]) -> Split:
        """`digests` or `files` name the images that a run set aside, if it made its own val split."""
        if split not in ("train", "val") or self.names("val"):
            return self._read(split, self.names(split), images)
        whole = self._read("train", self.names("train"), images)
        mask = np.isin(whole.facts["digest"], np.array(digests, np.uint64))
        if (mask := mask | np.isin(whole.index.files.astype(str), np.array(files, str))).any():
            log.info(f"{self.reading.root} has no val split, so the one that this run made is used.")
            return whole.keep(mask if split == "val" else ~mask)
        log.info(f"{self.reading.root} is not split, so all of its {len(whole.index)} images are used.")
        return whole

    def _read(self, role: str, names: list[str], images: bool = True) -> Split:
        if not names:
            raise UserError(
                f"{self.reading.root} has no {role} split, only {listing(self.reading.readers)}. "
                f"Name one with data.{role}.split=NAME."
            )
        return self.reading.read(names, images)
