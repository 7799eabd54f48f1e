# mypy: ignore-errors
"""A tokenizer that puts a language's tag beside each text, as `src_lang` and `tgt_lang` say.

bart-prep copies this file beside a model whose tags no class of transformers can set. Load it with
`AutoTokenizer.from_pretrained(folder, trust_remote_code=True)`.

Without that argument, transformers does not ask: beside a BART it silently takes its plain class, which cannot change
the tag. transformers 5 does so even if `tokenizer_class` names this one. No setting makes a class mandatory, but the
plain class refuses a `padding_side` that it does not know, and prints it in the error. So a tokenizer that would give
wrong tags without this class is saved with REFUSAL as its `padding_side`.
"""

from __future__ import annotations

from collections.abc import Callable

from tokenizers import processors
from transformers import PreTrainedTokenizerFast

REFUSAL = "(none). To give each language its tag, this tokenizer must be loaded with trust_remote_code=True."


def needs_this_class(source_language: str | None, target_language: str | None) -> bool:
    """Returns whether the plain class would go wrong. It does unless sources and targets have one known language."""
    return source_language is None or target_language not in (None, source_language)


def build_template(
    form: list[str], tag: str, end_token: str, ids_of: Callable[[str], list[int]]
) -> processors.TemplateProcessing:
    """Returns the post-processor that puts a form's tokens around a text. `ids_of` lists the ids that a token adds."""
    form = [tag if word == "TAG" else word for word in form]
    after_text = form.index("$A") + 1
    ids = {token: ids_of(token) for token in [*form, end_token] if token != "$A"}
    return processors.TemplateProcessing(
        single=form,
        pair=[*form[:after_text], end_token, "$B", *form[after_text:]],
        special_tokens=[{"id": token, "ids": ids[token], "tokens": [token] if ids[token] else []} for token in ids],
    )


class TaggedTokenizer(PreTrainedTokenizerFast):
    """Its settings hold the `languages`, such as {"sv": "[sv]"}, and a `form`, such as ["$A", "</s>", "TAG"].

    It has no `__init__`, since transformers 5 would then not load tokenizer.json as it is.
    """

    @classmethod
    def from_pretrained(cls, *arguments, **options):
        tokenizer = super().from_pretrained(*arguments, **{"padding_side": "right", **options})
        if tokenizer.src_lang:
            tokenizer._switch_to_input_mode()
        return tokenizer

    def save_pretrained(self, *arguments, **options):
        """Saves REFUSAL again where it is needed, so that a model that you train further keeps that protection."""
        side = self.padding_side
        if needs_this_class(self.src_lang, self.tgt_lang):
            self.padding_side = REFUSAL
        try:
            return super().save_pretrained(*arguments, **options)
        finally:
            self.padding_side = side

    def encode(self, text, text_pair=None, add_special_tokens=True, *arguments, **options):
        """Unlike a call of the tokenizer, the inherited `encode` would not notice that `src_lang` is missing."""
        if add_special_tokens:
            self._switch_to_input_mode()
        return super().encode(text, text_pair, add_special_tokens, *arguments, **options)

    @property
    def src_lang(self):
        return self.init_kwargs.get("src_lang")

    @src_lang.setter
    def src_lang(self, language):
        self._use_tag_of(language)
        self.init_kwargs["src_lang"] = language

    @property
    def tgt_lang(self):
        return self.init_kwargs.get("tgt_lang")

    @tgt_lang.setter
    def tgt_lang(self, language):
        self.init_kwargs["tgt_lang"] = language

    def _switch_to_input_mode(self):
        self._use_tag_of(self.src_lang)

    def _switch_to_target_mode(self):
        self._use_tag_of(self.tgt_lang or self.src_lang)

    def _use_tag_of(self, language):
        """Makes the following texts get this language's tag. The language may be given as its tag."""
        tags = self.init_kwargs["languages"]
        tag = tags.get(language, language)
        if tag not in tags.values():
            raise ValueError(f"This model has no tag for {language}. Set src_lang and tgt_lang to: {', '.join(tags)}.")
        self.backend_tokenizer.post_processor = build_template(
            self.init_kwargs["form"], tag, self.eos_token, lambda token: self.convert_tokens_to_ids([token])
        )
