"""Checks that numbered data folders are one whole series."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.corpus.read.shard_folders import shards_in
from bart_prep.formats.data_folders import DataFolder

_NUMBERED = re.compile(r"(.*?)([0-9]+)")
_OUR_STEM = "shard-"


def faults_of_series(folders: Sequence[DataFolder], named: Collection[Path]) -> Iterator[str]:
    """Folders that the user `named` one by one need not start at the first shard, or end at the last."""
    series: dict[tuple[Path, str], dict[int, DataFolder]] = defaultdict(dict)
    for folder in folders:
        if match := _NUMBERED.fullmatch(folder.path.name):
            series[folder.path.parent, match[1]][int(match[2])] = folder
    for (parent, stem), present in series.items():
        first, last, sample = min(present), max(present), next(iter(present.values()))
        shards, outdated = _against_layout(list(present.values()))
        if shards and outdated:
            yield (
                f"{outdated[0]} was encoded from an earlier layout of the shards than other folders beside it, so "
                "documents are repeated or missing. Run the command that writes them again."
            )
        if stem == _OUR_STEM and sample.path not in named and sample.outputs[0].manifest():
            first, last = 0, max(last, shards - 1)
        missing = last - first + 1 - len(present)
        if missing and ("shard" in stem.lower() or missing <= len(present)):  # unlike news2015 and news2024
            number = next(number for number in range(first, last + 1) if number not in present)
            digits = len(sample.path.name) - len(stem)
            yield (
                f"{parent / stem}{number:0{digits}d} is missing: the shard numbers have a gap "
                f"({missing:,} of {last - first + 1:,}). Write the missing ones."
            )


def _against_layout(folders: Sequence[DataFolder]) -> tuple[int, list[Path]]:
    """The number of shards that the folders' shard folder has now (0 if none is from it), and those that are not."""

    @cache
    def checksums(shard_folder: Path) -> dict[str, str]:
        try:
            shards = shards_in(shard_folder)
        except DataError:  # it is being written anew
            return {}
        return {one.path.name: one.recorded.xxh3 for one in shards if one.recorded and _OUR_STEM in one.path.name}

    count, outdated = 0, []
    for output in (output for folder in folders for output in folder.outputs):
        folder, manifest = output.folder, output.manifest()
        for used in manifest.inputs[:1] if manifest else ():
            shard = Path(os.path.normpath(folder / used.path))
            layout = checksums(shard.parent)
            if layout.get(shard.name) == used.xxh3:
                count = count or len({name.partition(".")[0] for name in layout})
            elif layout:
                outdated.append(folder)
    return count, outdated
