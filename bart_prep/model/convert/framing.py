"""The special tokens that a model expects around a text."""

from collections.abc import Sequence
from dataclasses import dataclass

from bart_prep.formats.dictionary import BOS, EOS
from bart_prep.formats.language_tags import tag_of


@dataclass(frozen=True)
class Framing:
    """Source and target are both `<s> text </s> [LANG]`, and the decoder starts from the target's last token.

    There is a tag only for a model with `languages`. One that was tuned to translate also has a direction.
    """

    bos: bool = True
    languages: tuple[str, ...] = ()
    source_language: str | None = None
    target_language: str | None = None

    def around_source(self, tokens: Sequence[str]) -> tuple[list[int], list[int]]:
        """The ids before and after a source text. Without a direction, the tag is that of the first language."""
        tag = [tag_id(tokens, self.source_language or self.languages[0])] if self.languages else []
        return [BOS] if self.bos else [], [EOS, *tag]

    def decoder_start(self, tokens: Sequence[str]) -> int:
        return tag_id(tokens, self.target_language or self.languages[0]) if self.languages else EOS


def tag_id(tokens: Sequence[str], language: str) -> int:
    """fairseq writes [en_XX], and the tokenizers of Hugging Face's mBART models write en_XX."""
    return tokens.index(tag_of(language) if tag_of(language) in tokens else language)
