"""The `generate` command. A checkpoint is exported in memory, so every kind of model generates through transformers."""

import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from bart_prep.base import report
from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.paths import PathLike
from bart_prep.model.checkpoints.files import locate_model
from bart_prep.model.checkpoints.pretrained import load_model, load_model_tokenizer, quietly
from bart_prep.model.convert.from_hugging_face import tags_of
from bart_prep.model.convert.opening import open_model
from bart_prep.tokenizer.kinds.loading import load_tokenizer

_UNSET_LENGTHS = (None, 20)  # transformers 4 has a default of 20, which no model means
# What would end the line, or reach a terminal as a command.
_CONTROL = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029]+")


def load(name: PathLike, tokenizer: PathLike | None, dictionary: PathLike | None) -> tuple[Any, Any]:
    """The transformers model and tokenizer. A Hugging Face model keeps its own settings for generating."""
    path = locate_model(name)
    if path.is_file():
        return open_model(path, tokenizer=tokenizer, dictionary=dictionary).to_transformers()
    if tokenizer or dictionary:
        raise UsageError(f"{name} is a Hugging Face model, which has its own tokenizer. Drop --tokenizer and --dict.")
    return load_model(path, "AutoModelForSeq2SeqLM", dtype=torch.float32), load_model_tokenizer(path)


def text_lines(lines: Iterable[bytes], name: str) -> Iterator[str]:
    """Without the white space at their ends, as `pairs` encodes them."""
    for number, line in enumerate(lines, 1):
        try:
            yield line.decode("utf-8-sig" if number == 1 else "utf-8").strip()
        except UnicodeDecodeError as error:
            raise DataError(
                f"{name}:{number}: byte 0x{error.object[error.start]:02x} is not UTF-8. Give plain text in UTF-8."
            ) from None


class Generator:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        beam: int | None = None,
        max_length: int | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
    ) -> None:
        self._model, self._tokenizer = model.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer
        self._positions = getattr(model.config, "max_position_embeddings", None) or tokenizer.model_max_length
        self._settings: dict[str, Any] = {"num_return_sequences": 1}
        if beam:
            self._settings["num_beams"] = beam
        if beam and beam > 1:
            self._settings["early_stopping"] = True  # as fairseq, which stops once `beam` texts have ended
        probe, framed = (tokenizer("a", add_special_tokens=special).input_ids for special in (False, True))
        start = framed.index(probe[0])
        self._before, self._after = framed[:start], framed[start + len(probe) :]
        self._set_languages(source_language, target_language)
        self._set_length(max_length)
        self._encode = self._encoder()
        special = (id for id, token in tokenizer.added_tokens_decoder.items() if token.special)
        self._hidden = {*special, *tokenizer.all_special_ids} - {tokenizer.unk_token_id}
        self._long_sources: list[int] = []
        self._long_outputs: list[int] = []

    def _set_languages(self, source: str | None, target: str | None) -> None:
        tags, known = tags_of(self._tokenizer), self._tokenizer.init_kwargs
        own = next((language for language, id in tags.items() if id in self._before + self._after), None)
        if own is None:
            if source or target:
                raise UsageError("This model was trained without language tags. Drop --source-lang and --target-lang.")
            return
        for language in filter(None, (source, target)):
            if language not in tags:
                raise UsageError(f"This model has no tag for {language}. Its languages are: {', '.join(tags)}.")
        # mBART-50 has the tag before the text, and its decoder starts with </s> and then the tag.
        setting = "forced_bos_token_id" if tags[own] in self._before else "decoder_start_token_id"
        start = getattr(self._model.generation_config, setting)
        tuned = next((one for one in tags if tags[one] == start and one != own), known.get("tgt_lang"))
        if not (source or tuned or known.get("src_lang")) and len(tags) > 1:
            raise UsageError(
                f"Say which language the text is in, with --source-lang. The model has: {', '.join(tags)}."
            )
        source = source or own
        self._before, self._after = (
            [tags[source] if id == tags[own] else id for id in ids] for ids in (self._before, self._after)
        )
        self._settings[setting] = tags[target or (tuned if tuned in tags else source)]

    def _set_length(self, max_length: int | None) -> None:
        """transformers counts the decoder's first token, a forced second one, and </s>."""
        own = self._model.generation_config
        limit = self._positions if own.max_length in _UNSET_LENGTHS else own.max_length
        if own.max_new_tokens:
            limit = own.max_new_tokens + 1
        if max_length:
            limit = max_length + 2 + (self._settings.get("forced_bos_token_id", own.forced_bos_token_id) is not None)
        limit = min(limit, self._positions)
        self._settings |= {"max_length": limit, "max_new_tokens": None, "min_length": min(own.min_length or 0, limit)}

    def _encoder(self) -> Callable[[list[str]], list[list[int]]]:
        """Encodes as for training, so text cannot spell a special token. Only <mask> counts, if the model knows it."""
        tokenizer, suppressed = self._tokenizer, self._model.generation_config.suppress_tokens or ()
        mask = tokenizer.mask_token_id
        known = mask is not None and mask < self._model.config.vocab_size and mask not in suppressed
        if not tokenizer.is_fast:
            return lambda texts: tokenizer(texts, add_special_tokens=False).input_ids
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.backend_tokenizer.save(str(Path(folder, "tokenizer.json")))
            encode = load_tokenizer(folder).encoder(allow_special=[tokenizer.mask_token] if known else [])
        return lambda texts: encode(TextBatch.of(texts), None).to_lists()

    def answers(self, lines: Iterable[str], name: str, batch_size: int) -> Iterator[list[str]]:
        """For each batch of lines, a line for each. A blank line stays blank."""
        numbered = enumerate(lines, 1)
        while batch := dict(itertools.islice(numbered, batch_size)):
            filled = {number: line for number, line in batch.items() if line}
            answers = self._generate(filled) if filled else {}
            yield [answers.get(number, "") for number in batch]
        for numbers, what in (
            (self._long_sources, f"did not fit the model's {self._positions:,} positions, and lost their ends"),
            (self._long_outputs, "gave a text that stopped at the length limit, which --max-length sets"),
        ):
            if numbers:
                report.warn(f"{report.plural(len(numbers), 'line')} {what}. The first is {name}:{numbers[0]}.")

    def _generate(self, lines: dict[int, str]) -> dict[int, str]:
        room, rows = self._positions - len(self._before) - len(self._after), self._model.config.vocab_size
        sources = []
        for number, ids in zip(lines, self._encode(list(lines.values())), strict=True):
            if len(ids) > room:
                self._long_sources.append(number)
            ids = [id if id < rows else self._tokenizer.unk_token_id for id in ids[:room]]
            sources.append([*self._before, *ids, *self._after])
        with quietly():
            batch = self._tokenizer.pad({"input_ids": sources}, padding_side="right", return_tensors="pt")
            outputs = self._model.generate(**batch.to(self._model.device), **self._settings).tolist()
        answers = {}
        for number, ids in zip(lines, outputs, strict=True):
            if len(ids) == self._settings["max_length"] and self._tokenizer.eos_token_id not in ids[1:-1]:
                self._long_outputs.append(number)
            kept = [id for id in ids if id not in self._hidden]
            answers[number] = _CONTROL.sub(
                " ", self._tokenizer.decode(kept, clean_up_tokenization_spaces=False)
            ).strip()
        return answers
