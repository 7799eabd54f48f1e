"""The description of a model: what goes around a text, its languages, and how it searches. Nothing here needs torch.

Its tokens and their ids are its tokenizer's. A Hugging Face folder is described from its own files, and a save dir
keeps the description in description.json.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.output import Output
from bart_prep.data.dictionary import (
    EOS,
    checked_languages,
    find_language,
    is_language_code,
    language_of,
    matched_languages,
    tag_of,
)
from bart_prep.data.folders import data_output
from bart_prep.data.id_mapping import IdMapping, mapping_of, symbols_by_id, tags_in
from bart_prep.tokenizer.auto_tokenizer import GENERIC, LIKE_BERT, UNSET_TAG, Declared, json_in
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.tokenizer_json import Spec

DESCRIPTION = "description.json"
NO_TAG = "none"
AS_BART = "<s> TEXT </s>"
CLASS_FORMS = {"MBart": "TEXT </s> TAG", "MBart50": "TAG TEXT </s>"}  # these classes frame a text themselves
_FORM = re.compile(r"(<s> |TAG )?TEXT( </s>)?|(<s> )?TEXT </s> TAG")

_START = "decoder_start_token_id"
_LENGTHS = ("min_length", "max_length", "min_new_tokens", "max_new_tokens")
_ANY_SEARCH = ("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "repetition_penalty", "bad_words_ids")
_BEAMS = ("num_beams", "length_penalty", "early_stopping", "num_beam_groups", "diversity_penalty")
_SAMPLING = ("do_sample", "temperature", "top_k", "top_p", "min_p", "typical_p")


@dataclass(frozen=True)
class Framing:
    """`form` is what the encoder reads, such as `TEXT </s> TAG`.

    A target has the same form, and always a `</s>`. The decoder starts from the target's last token.
    """

    form: str = AS_BART
    languages: tuple[str, ...] = ()  # those that have a tag
    source_language: str | None = None  # the direction that it was tuned for
    target_language: str | None = None

    def around(self, language: str | None, *, target: bool = False) -> tuple[list[str], list[str]]:
        """The dictionary's symbols before and after a text."""
        form = f"{self.form} </s>" if target and "</s>" not in self.form else self.form
        before, after = (part.replace("TAG", tag_of(language or "")).split() for part in form.split("TEXT"))
        return before, after

    def with_tags(self, languages: Sequence[str], direction: Sequence[str] = ()) -> "Framing":
        """With tags for these languages too, or without any tag if there are none."""
        if not languages:
            return Framing(" ".join(self.form.replace("TAG", "").split()))
        own = {name: name for name in languages} | matched_languages(languages, self.languages)
        form = self.form if self.languages else f"{self.form.removesuffix(' </s>')} </s> TAG"
        return Framing(form, tuple(dict.fromkeys([*self.languages, *own.values()])), *map(own.get, direction))

    def named_as(self, languages: Collection[str]) -> "Framing":
        """With `de_DE` in place of `de`, if that is among the languages."""
        names = matched_languages(self.languages, languages)
        source, target = (names.get(name or "", name) for name in (self.source_language, self.target_language))
        return Framing(self.form, tuple(names.get(name, name) for name in self.languages), source, target)

    def tags_for(self, sides: Sequence[str], asked: Sequence[str | None] = (None, None)) -> list[str]:
        """The languages whose tags the two sides of pairs get; none for no tags. `asked` are the user's own choices."""
        if set(asked) <= {None, NO_TAG} and (NO_TAG in asked or not self.languages):
            return []
        if NO_TAG in asked:
            raise UsageError(f"Pairs have tags on both sides or on neither. Give {NO_TAG} for both, or two tags.")
        tags = []
        for role, side, wanted in zip(("source", "target"), sides, asked, strict=True):
            name = re.sub(r"\A(?:\[(.*)\]|<2(.*)>)\Z", r"\1\2", wanted) if wanted else side
            only = self.languages[0] if len(self.languages) == 1 and side == role else None
            found = find_language(name, self.languages) or (checked_languages([name])[0] if wanted else only)
            if found is None:
                known = f"tags for {report.first_few(list(self.languages), 60)}" if self.languages else "no tags"
                raise UsageError(
                    f"The model has {known}, and the {role} needs one{'' if side == role else f' for {side}'}. "
                    f"Give `bart-prep pairs` one of them or a new one as --{role}-tag, or --{role}-tag {NO_TAG} to "
                    "train without tags."
                )
            tags.append(found)
        return tags

    def check_text_languages(self, names: Sequence[str], model: object, advice: str) -> None:
        """Refuses text that would train a tagged model without its tags, or with a new tag beside its own."""
        known = report.first_few(list(self.languages), 60)
        if not names and len(self.languages) > 1:
            raise UsageError(f"{model} has tags for {known}, and the text names no language. {advice}")
        for name in names:
            strange = name not in (*self.languages, NO_TAG) and not is_language_code(name)
            if strange and self.languages and all(map(is_language_code, self.languages)):
                raise DataError(
                    f"{name} is no language's code, so it would get a new tag whatever {model} knows: {known}. "
                    "Prepare the data with a code, such as de or sme."
                )


@dataclass(frozen=True)
class Description:
    framing: Framing = Framing()
    search: dict[str, Any] = field(default_factory=dict)  # as in generation_config.json, with fairseq's ids
    version: int = 1

    def trained_as(self, framing: Framing) -> "Description":
        """After more training. The length limits belonged to the old task."""
        return Description(framing, {name: one for name, one in self.search.items() if name not in (*_LENGTHS, _START)})

    def check_trainable(self, folder: Path) -> None:
        """transformers trains a BART from the start in its config, and an MBart from the target's last token."""
        if _START in self.search and Declared.of(folder).bart_type == "bart":
            raise DataError(
                f"The decoder of the model in {folder} does not start from the token that ends a text, and bart-prep "
                f"trains no other start. To let it learn that one, set {_START} to the eos_token_id in its config.json "
                "and generation_config.json."
            )

    def to_bytes(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"

    def save(self, save_dir: Path) -> None:
        path = save_dir / DESCRIPTION
        if not path.is_file() or path.read_bytes() != self.to_bytes():
            Output.for_file(path).write_atomically(path, self.to_bytes())

    @classmethod
    def saved(cls, save_dir: Path) -> "Description | None":
        path = save_dir / DESCRIPTION
        if not path.is_file():
            return None
        with suppress(msgspec.MsgspecError):
            fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
            if fields.get("version", cls.version) != cls.version:
                raise DataError(f"{path} is from a later bart-prep. Please upgrade.")
            found = msgspec.convert(fields, cls)
            if _FORM.fullmatch(found.framing.form):
                return found
        raise DataError(f"{path} is damaged. Copy it again from where the model was trained.")


def describe(tokenizer: Tokenizer) -> Description:
    """Of the model that the tokenizer came with. One that came alone is taken for that of a BART which we pretrain."""
    return _of_its_model(tokenizer) or Description(Framing().with_tags(_likely_languages(tokenizer)))


def check_text(tokenizer: Tokenizer, languages: Sequence[str]) -> None:
    """Refuses, before it is prepared, text that the tokenizer's model could not be trained on."""
    if found := _of_its_model(tokenizer):
        advice = f"Give the text's as --language, or a language for each source. For no tags: --language {NO_TAG}"
        found.check_trainable(tokenizer.path.parent)
        found.framing.check_text_languages(languages, "The model of --tokenizer", advice)


def _of_its_model(tokenizer: Tokenizer) -> Description | None:
    folder = tokenizer.path.absolute().parent
    if folder.name == "tokenizer" and (saved := Description.saved(folder.parent)):
        return replace(saved, framing=saved.framing.named_as(tags_in(tokenizer.token_list).values()))
    declared = Declared.beside(tokenizer.path)
    if declared.bart_type or declared.family in CLASS_FORMS or "languages" in declared.settings:
        return describe_folder(folder, tokenizer)
    return None


def describe_folder(folder: Path, tokenizer: Tokenizer) -> Description:
    """Of a Hugging Face model with this tokenizer."""
    declared = Declared.of(folder)
    settings = json_in(folder, "generation_config.json") or declared.model
    framing = _framing(tokenizer, declared)
    names = [*_LENGTHS, *_ANY_SEARCH, *_BEAMS * ((settings.get("num_beams") or 1) > 1)]
    names += _SAMPLING * bool(settings.get("do_sample"))  # transformers refuses to save settings that have no effect
    search = {name: settings[name] for name in names if settings.get(name) is not None}
    words, start = search.get("bad_words_ids"), None if framing.languages else settings.get(_START)
    ids = IdMapping(tokenizer.token_list).to_fairseq.tolist() if words or start is not None else []
    if words:
        search["bad_words_ids"] = [[ids[id] for id in word] for word in words if max(word) < len(ids)]
    if isinstance(start, int) and start < len(ids) and ids[start] != EOS:
        search[_START] = ids[start]
    if framing.form.startswith("<s>") and settings.get("forced_bos_token_id") is None:
        search["forced_bos_token_id"] = None
    if framing.languages:
        symbols = symbols_by_id(tokenizer.token_list)
        named = (str(declared.settings.get(key)) for key in ("src_lang", "tgt_lang"))
        source, target = (find_language(language_of(name) or name, framing.languages) for name in named)
        start = settings.get("forced_bos_token_id" if framing.form.startswith("TAG") else _START)
        started = language_of(symbols[start] or "") if isinstance(start, int) and start < len(symbols) else None
        if started in framing.languages and declared.family != GENERIC:  # ours start somewhere also without a direction
            target = started
        if declared.family in CLASS_FORMS and target not in (None, "en_XX"):
            source = source or "en_XX"  # the classes' default, which a translator from English relies on
        framing = replace(framing, source_language=source, target_language=target)
    return Description(framing, search)


def _framing(tokenizer: Tokenizer, declared: Declared) -> Framing:
    tags, family = tags_in(tokenizer.token_list), declared.family
    if tags and (family in CLASS_FORMS or family == "Albert"):  # IndicBART's users write the tags into the text
        return Framing(CLASS_FORMS.get(family, CLASS_FORMS["MBart"]), tuple(tags.values()))
    spec = getattr(tokenizer, "spec", None)
    if spec is None or family in ("Bart", "Roberta", "Barthez", "Albert", *LIKE_BERT):
        return Framing()
    words = [tokenizer.token_list.stand_ins.get(word, word) for word in _template(spec.get("post_processor"))]
    if "languages" not in declared.settings:
        tags |= {token: language_of(token) or "" for token in _bracketed(tokenizer, declared)}
    form = " ".join("TAG" if word in tags or word == UNSET_TAG else word for word in words)
    if not _FORM.fullmatch(form):
        raise DataError(
            f"{tokenizer.path} frames a text as {' '.join(words)}, which bart-prep cannot train. "
            "docs/models.md lists the forms that it can."
        )
    in_order = [tags[token] for token in tokenizer.token_list.tokens if token in tags]
    return Framing(form, tuple(in_order) if "TAG" in form else ())


def _template(step: Spec | None) -> list[str]:
    """The tokens that a tokenizer.json's post-processor gives, with TEXT for the text."""
    step = step or {}
    if "processors" in step:
        return max(map(_template, [None, *step["processors"]]), key=len)
    if "single" in step:
        return [part["SpecialToken"]["id"] if "SpecialToken" in part else "TEXT" for part in step["single"]]
    return [step["cls"][0], "TEXT", step["sep"][0]] if "cls" in step else ["TEXT"]


def _bracketed(tokenizer: Tokenizer, declared: Declared) -> list[str]:
    """The special tokens that are spelled as our tags are, in the order of their ids."""
    found = sorted(filter(language_of, tokenizer.special - declared.control_tokens()))
    return sorted(found, key=tokenizer.token_list.tokens.index)


def _likely_languages(tokenizer: Tokenizer) -> list[str]:
    """A tokenizer that lacks tags has them only in the dict.txt that `run` or `pretrain` put beside it."""
    folder, languages = tokenizer.path.absolute().parent, [*tags_in(tokenizer.token_list).values()]
    languages += filter(is_language_code, (token[1:-1] for token in _bracketed(tokenizer, Declared())))
    for path in (folder / "dict.txt", *([folder.parent / "dict.txt"] if folder.name == "tokenizer" else [])):
        with suppress(DataError):
            return [*languages, *added_languages(mapping_of(path, tokenizer))]
    return languages


def added_languages(mapping: IdMapping) -> list[str]:
    """Those whose tags a dictionary has, and its tokenizer lacks."""
    return [mapping.token_symbols[id][1:-1] for id in mapping.tags.values() if mapping.to_tokenizer[id] < 0]


def markers(tokenizer: Tokenizer, framing: Framing) -> set[str]:
    """The special tokens that a text may hold, such as a `<subj>` that the user added. The others are the form's."""
    listed = tokenizer.token_list
    own = {*listed.stand_ins, *tags_in(listed), *map(tag_of, framing.languages), listed.unknown or ""}
    return set(tokenizer.special) - own - Declared.beside(tokenizer.path).control_tokens()


def pair_tags(folder: Path) -> list[str] | None:
    """The languages of the two tags that `pairs` chose; empty if the user asked for none, None if it chose nothing."""
    manifest = data_output(folder).manifest()
    return manifest.settings.get("tags") if manifest else None
