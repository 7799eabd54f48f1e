# mypy: ignore-errors
"""A tokenizer that puts a language's tag beside each text, as `src_lang` and `tgt_lang` say.

bart-prep copies this file beside a model whose tags no class of transformers can set. Load it with
`AutoTokenizer.from_pretrained(folder, trust_remote_code=True)`.
"""

from tokenizers import processors
from transformers import PreTrainedTokenizerFast

# Unless it may run this file, transformers silently takes its plain class, which gives labels the source's tag.
# So a translator is saved with this as its padding_side, which the plain class refuses, and prints in its error.
REFUSAL = "(none). To give each language its tag, this tokenizer must be loaded with trust_remote_code=True."


class TaggedTokenizer(PreTrainedTokenizerFast):
    """Its settings hold `languages`, such as {"sv": "[sv]"}, and the tokens of a `form`, with $A and TAG.

    It has no `__init__`, since transformers 5 would then not load tokenizer.json as it is.
    """

    @classmethod
    def from_pretrained(cls, *arguments, **options):
        tokenizer = super().from_pretrained(*arguments, **{"padding_side": "right", **options})
        if tokenizer.src_lang:  # `encode` does not switch modes
            tokenizer._switch_to_input_mode()
        return tokenizer

    def save_pretrained(self, *arguments, **options):
        side = self.padding_side
        if self.src_lang and self.tgt_lang not in (None, self.src_lang):
            self.padding_side = REFUSAL
        try:
            return super().save_pretrained(*arguments, **options)
        finally:
            self.padding_side = side

    @property
    def src_lang(self):
        return self.init_kwargs.get("src_lang")

    @src_lang.setter
    def src_lang(self, language):
        self._frame_for(language)
        self.init_kwargs["src_lang"] = language

    @property
    def tgt_lang(self):
        return self.init_kwargs.get("tgt_lang")

    @tgt_lang.setter
    def tgt_lang(self, language):
        self.init_kwargs["tgt_lang"] = language

    def _switch_to_input_mode(self):
        self._frame_for(self.src_lang)

    def _switch_to_target_mode(self):
        self._frame_for(self.tgt_lang or self.src_lang)

    def _frame_for(self, language):
        tags = self.init_kwargs["languages"]
        tag = tags.get(language, language)
        if tag not in tags.values():
            raise ValueError(f"This model has no tag for {language}. Set src_lang and tgt_lang to: {', '.join(tags)}.")
        form = [tag if word == "TAG" else word for word in self.init_kwargs["form"]]
        at = form.index("$A") + 1
        self.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single=form,
            pair=[*form[:at], self.eos_token, "$B", *form[at:]],
            special_tokens=[(one, self.convert_tokens_to_ids(one)) for one in {*form, self.eos_token} - {"$A"}],
        )
