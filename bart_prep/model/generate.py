"""Between text and a transformers model: the ids that it reads, how its decoder starts, and the text of its output.

The `generate` command. A checkpoint is exported in memory, so every kind of model generates through transformers.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from bart_prep.base import report
from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import UsageError
from bart_prep.base.paths import PathLike
from bart_prep.data.dictionary import BUILT_IN, EOS, MASK, PAD, UNK, find_language, tag_of
from bart_prep.data.id_mapping import symbols_by_id
from bart_prep.data.model_description import Description, describe_folder, markers
from bart_prep.model.checkpoints import locate_model
from bart_prep.model.opening import open_model
from bart_prep.model.search import GenerateOptions
from bart_prep.model.transformers_models import checked_tokenizer, load_model, quietly
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import load_tokenizer


def load_for_generating(name: PathLike, options: GenerateOptions, sides: Sequence[str] = ()) -> tuple[Any, "Prompter"]:
    """A checkpoint is exported in memory. A Hugging Face model keeps its own ids and generation settings.

    `sides` are the languages of some pairs. Where the model has their tags, they are the default direction.
    """
    path, tokenizer, dictionary = locate_model(name), options.tokenizer, options.dictionary

    def prompter(model: Any, tokenizer: Tokenizer, description: Description) -> Prompter:
        source, target = [find_language(side, description.framing.languages) for side in sides] or (None, None)
        return Prompter(model, tokenizer, description, options.source_lang or source, options.target_lang or target)

    if path.is_file():
        opened = open_model(path, tokenizer=tokenizer, dictionary=dictionary)
        export = opened.export()
        model = export.model_with(export.weights_of(opened.weights, path))
        with export.written() as folder:
            return model, prompter(model, load_tokenizer(folder), export.description)
    if tokenizer or dictionary:
        raise UsageError(f"{name} is a Hugging Face model, which has its own tokenizer. Drop --tokenizer and --dict.")
    model = load_model(path, "AutoModelForSeq2SeqLM", dtype=torch.float32)
    own = checked_tokenizer(path, model.config.vocab_size)
    return model, prompter(model, own, describe_folder(path, own))


class Prompter:
    """The tokenizer's ids must be the model's."""

    before: list[int]  # the ids around a source
    after: list[int]
    start: dict[str, int]  # what `generate` needs in order to begin in the target's language
    pad: int
    end: int  # </s>

    def __init__(
        self, model: Any, tokenizer: Tokenizer, description: Description, source: str | None, target: str | None
    ) -> None:
        self.description, self._tokenizer, self._rows = description, tokenizer, model.config.vocab_size
        framing, tokens = description.framing, tokenizer.token_list.tokens
        ids = {symbol: id for id, symbol in enumerate(symbols_by_id(tokenizer.token_list))}
        self.pad, self.end, self._unknown = (ids.get(BUILT_IN[id], 0) for id in (PAD, EOS, UNK))
        source, target = self._direction(source, target)
        self.before, self.after = ([ids[symbol] for symbol in part] for part in framing.around(source))
        setting = "forced_bos_token_id" if framing.form.startswith("TAG") else "decoder_start_token_id"
        self.start = {setting: ids[tag_of(target)]} if target else {}

        # As in training, text cannot spell the tokens of the form. It can spell <mask>, if the model knows that.
        shown = markers(tokenizer, framing)
        mask = ids.get(MASK, self._rows)
        masks = mask < self._rows and mask not in (model.generation_config.suppress_tokens or ())
        self._encode = tokenizer.encoder(allow_special=[*shown, *([tokens[mask] or ""] if masks else [])])
        hidden = tokenizer.special - shown - {tokenizer.token_list.unknown}
        self._hidden = {id for id, token in enumerate(tokens) if token is None or token in hidden}

    def _direction(self, source: str | None, target: str | None) -> tuple[str | None, str | None]:
        framing = self.description.framing
        known = ", ".join(framing.languages)
        if not known:
            if source or target:
                raise UsageError("This model was trained without language tags. Drop --source-lang and --target-lang.")
            return None, None
        found = {name: find_language(name, framing.languages) for name in (source, target) if name}
        for name in (name for name in found if not found[name]):
            raise UsageError(f"This model has no tag for {name}. Its languages are: {known}.")
        source = found.get(source or "") or framing.source_language
        if source is None and len(framing.languages) > 1:
            raise UsageError(f"Say which language the text is in, with --source-lang. The model has: {known}.")
        source = source or framing.languages[0]
        return source, found.get(target or "") or framing.target_language or source

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Without the ids around them. A token that the model has no row for is `<unk>`."""
        encoded = self._encode(TextBatch.of(texts), None).to_lists()
        return [[id if id < self._rows else self._unknown for id in ids] for ids in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        size = len(self._tokenizer.token_list.tokens)  # some models have spare rows
        return self._tokenizer.decode([id for id in ids if id < size and id not in self._hidden])


_UNSET_LENGTHS = (None, 20)  # transformers 4 has a default of 20, which no model means
_POSITIONS = 512  # for a model without a table of positions, such as T5
_BATCHES_SORTED = 8  # texts of like length share a batch, which spares padding


class Generator:
    def __init__(self, model: Any, prompter: Prompter, options: GenerateOptions) -> None:
        self._model, self._prompter = model.to("cuda" if torch.cuda.is_available() else "cpu"), prompter
        self._positions = getattr(model.config, "max_position_embeddings", None) or _POSITIONS
        self._batch_size = options.batch_size
        self._settings: dict[str, Any] = {"num_return_sequences": 1, **prompter.start}
        self._set_search(options)
        self._set_length(options.min_length, options.max_length)
        self._long_sources: list[str] = []
        self._long_outputs: list[str] = []

    @classmethod
    def open(cls, name: PathLike, options: GenerateOptions, sides: Sequence[str] = ()) -> "Generator":
        return cls(*load_for_generating(name, options, sides), options)

    @property
    def search(self) -> dict[str, Any]:
        """The settings that shape the outputs, by transformers' names."""
        settings = self._model.generation_config.to_dict() | self._settings
        names = ("num_beams", "min_length", "max_length", "length_penalty", "no_repeat_ngram_size", "do_sample")
        return {"num_beams": 1} | {name: settings[name] for name in names if settings.get(name)}

    def _set_search(self, options: GenerateOptions) -> None:
        asked = {
            "num_beams": options.beam,
            "length_penalty": options.length_penalty,
            "no_repeat_ngram_size": options.no_repeat_ngram_size,
        }
        self._settings |= {name: value for name, value in asked.items() if value is not None}
        if options.beam and options.beam > 1:
            self._settings["early_stopping"] = True  # as fairseq, which stops once `beam` texts have ended
        if options.length_penalty is not None and self.search["num_beams"] == 1:
            raise UsageError("--length-penalty chooses among beams, and this search has one. Add --beam 4.")

    def _set_length(self, min_length: int | None, max_length: int | None) -> None:
        """transformers counts the decoder's first token, a forced second one, and </s>."""
        own = self._model.generation_config
        limit = self._positions if own.max_length in _UNSET_LENGTHS else own.max_length
        if own.max_new_tokens:
            limit = own.max_new_tokens + 1
        first = 1 + (self._settings.get("forced_bos_token_id", own.forced_bos_token_id) is not None)
        least = own.min_length or 0
        if own.min_new_tokens:
            least = own.min_new_tokens + 1
        if min_length is not None:
            least = first + min_length
            limit = max(limit, least + 1)
        limit = min(first + max_length + 1 if max_length else limit, self._positions)
        self._settings |= {"min_length": min(least, limit), "max_length": limit}
        self._settings |= {"min_new_tokens": None, "max_new_tokens": None}

    def answers(self, texts: Iterable[tuple[str, str]], *, one_by_one: bool = False) -> Iterator[tuple[str, str]]:
        """For each place and text, the text and its output. That of an empty text is empty."""
        rest = iter(texts)
        while window := list(itertools.islice(rest, 1 if one_by_one else _BATCHES_SORTED * self._batch_size)):
            yield from zip((text for _, text in window), self._outputs(window), strict=True)
        for places, what in (
            (self._long_sources, f"did not fit the model's {self._positions:,} positions, and lost their ends"),
            (self._long_outputs, "gave an output that stopped at the length limit, which --max-length sets"),
        ):
            if places:
                report.warn(f"{report.plural(len(places), 'text')} {what}. The first is {places[0]}.")

    def _outputs(self, window: list[tuple[str, str]]) -> list[str]:
        prompter = self._prompter
        room = self._positions - len(prompter.before) - len(prompter.after)
        sources = {}
        for at, ((place, text), ids) in enumerate(
            zip(window, prompter.encode([one for _, one in window]), strict=True)
        ):
            if len(ids) > room:
                self._long_sources.append(place)
            if text and (ids or prompter.after):
                sources[at] = [*prompter.before, *ids[:room], *prompter.after]
        order = sorted(sources, key=lambda at: len(sources[at]))
        found: dict[int, list[int]] = {}
        for start in range(0, len(order), self._batch_size):
            batch = order[start : start + self._batch_size]
            found.update(zip(batch, self._generate([sources[at] for at in batch]), strict=True))
        outputs = [""] * len(window)
        for at, ids in sorted(found.items()):
            if len(ids) == self._settings["max_length"] and prompter.end not in ids[1:-1]:
                self._long_outputs.append(window[at][0])
            outputs[at] = prompter.decode(ids).strip()
        return outputs

    def _generate(self, sources: list[list[int]]) -> Any:
        lengths = torch.tensor(list(map(len, sources)), device=self._model.device)
        rows = [torch.tensor(ids, device=self._model.device) for ids in sources]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self._prompter.pad)
        mask = torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
        with quietly():
            return self._model.generate(input_ids=padded, attention_mask=mask.long(), **self._settings).tolist()
