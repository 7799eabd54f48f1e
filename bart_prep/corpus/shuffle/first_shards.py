"""Finished shards as the corpus of a tokenizer, which then learns from the mixture that the model will see."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from bart_prep.base.step import Unfinished
from bart_prep.corpus.corpus import Corpus
from bart_prep.corpus.read.files import InputFile
from bart_prep.corpus.read.shard_folders import is_valid, shards_in, shards_output
from bart_prep.settings.reading import ReadSettings


class FirstShards(Corpus):
    """Of the first epoch, as many as hold `gigabytes`; 0 takes all. A shuffled shard is itself a random sample."""

    def __init__(self, folder: Path, gigabytes: float, expected: Callable[[], int]) -> None:
        super().__init__(folder, ReadSettings())
        self._folder, self._enough = folder, gigabytes * 1e9
        self._expected = expected

    def expected_files(self) -> int:
        return self._expected()

    @property
    def files(self) -> list[InputFile]:
        """Not kept, since the shards may be written anew while this lives."""
        shards = [] if shards_output(self._folder).pending_path.exists() else shards_in(self._folder)
        files: list[InputFile] = []
        size = 0
        for _, languages in groupby(shards, lambda file: file.path.name.partition(".")[0]):
            own = [file for file in languages if file.epoch == 0 and not is_valid(file)]
            files += own
            size += sum(file.recorded.size for file in own if file.recorded)
            if size >= self._enough > 0:
                break
        if not files:
            raise Unfinished(f"{self._folder} holds no shards yet. Run the command again.")
        return files
