"""The dictionary of a pair folder, which both sides share."""

from contextlib import suppress

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.formats.dictionary import BUILT_IN
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.formats.language_tags import MBART_50, starts_with_mbart_pieces
from bart_prep.formats.recognizing import mapping_of
from bart_prep.settings.pairing import PairSettings
from bart_prep.tokenizer.kinds.interface import Tokenizer

_TAGS_SHOWN = 8


def pair_dictionary(tokenizer: Tokenizer, settings: PairSettings) -> tuple[IdMapping, bytes]:
    """The mapping and the content of dict.txt. The tags are those that the model was pretrained with."""
    languages = settings.source_lang, settings.target_lang
    if settings.srcdict:
        mapping: IdMapping = mapping_of(settings.srcdict, tokenizer)
        content = settings.srcdict.read_bytes()
    else:
        mapping = _tagged_beside(tokenizer) or IdMapping(tokenizer.token_list)
        codes = [language for language in languages if language in MBART_50]
        if codes and not mapping.tags and starts_with_mbart_pieces(mapping.symbols[len(BUILT_IN) :]):
            mapping = IdMapping(tokenizer.token_list, codes)
        content = mapping.dictionary().to_bytes()
    if mapping.tags and (untagged := [language for language in languages if language not in mapping.tags]):
        known = ", ".join(list(mapping.tags)[:_TAGS_SHOWN]) + ", ..." * (len(mapping.tags) > _TAGS_SHOWN)
        report.warn(
            f"The vocabulary has tags for {known}, but none for {' and '.join(untagged)}. A model that was trained "
            "with tags needs them: to translate, name the languages with --source-lang and --target-lang."
        )
    return mapping, content


def _tagged_beside(tokenizer: Tokenizer) -> IdMapping | None:
    """A tokenizer that lacks tags has them only in the dict.txt that `run` or `pretrain` put beside it."""
    folder = tokenizer.path.absolute().parent
    for path in (folder / "dict.txt", *([folder.parent / "dict.txt"] if folder.name == "tokenizer" else [])):
        with suppress(DataError):
            listed = mapping_of(path, tokenizer)
            if listed.tags and (own := IdMapping(tokenizer.token_list, listed.tags)).symbols == listed.symbols:
                return own
    return None
