"""Tiny models whose folders are laid out as those of the published ones are on the Hugging Face Hub."""

import io
import json
import random
from dataclasses import dataclass, field

import sentencepiece
import tokenizers

from support import write_lines
from support.exporting import lively_model, needing

_WORDS = "The old bridge is near river Brücke über den Fluss cầu sông 다리 강 नदी पुल किताब été 12 , ."
_choose = random.Random(0).choices
TEXT = [" ".join(_choose(_WORDS.split(), k=6)) for _ in range(300)]
SOURCES = [*TEXT[:6], "The  old ﬁne Bridge ''is'' near Ω", "桥在河旁边。 a bridge"]
TARGETS = [*TEXT[6:12], "किताब   über QZ", "桥在河边"]


@dataclass(frozen=True)
class Layout:
    write: object  # writes the tokenizer's files, and returns what config.json says about them
    form: str
    kind: str = "MBart"
    tags: tuple = ()  # the tokens for English and for Hindi
    loading: dict = field(default_factory=dict)  # what the model's instructions pass to AutoTokenizer

    def build(self, folder):
        folder.mkdir(parents=True)
        ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2} | self.write(folder)
        rows, ends = (
            ids.pop("rows"),
            dict.fromkeys(["decoder_start_token_id", "forced_eos_token_id"], ids["eos_token_id"]),
        )
        model = lively_model(f"{self.kind}ForConditionalGeneration", rows, **ids, **ends)
        model.generation_config.update(num_beams=2, no_repeat_ngram_size=2, min_length=3, max_length=9)
        model.save_pretrained(folder)
        return folder

    def tokenizer(self, folder, **options):
        return needing("transformers").AutoTokenizer.from_pretrained(folder, **self.loading, **options)

    def framed(self, tokenizer, text, side):
        """The ids of a source (0) or of a target (1), as the model's own instructions make them."""
        if self.tags and self.tags[0].startswith("<2"):
            return tokenizer(f"{text} </s> {self.tags[side]}", add_special_tokens=False).input_ids
        if self.tags:
            tokenizer.src_lang, tokenizer.tgt_lang = self.tags
        ids = (tokenizer(text_target=text) if side else tokenizer(text)).input_ids
        return [*ids, tokenizer.eos_token_id] if side and self.form == "TEXT" else ids


def _pieces(path, text=TEXT, **options):
    model = io.BytesIO()
    options = {"vocab_size": 90, "hard_vocab_limit": False, "character_coverage": 1, "minloglevel": 2} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(text), model_writer=model, **options)
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def _json(path, content):
    path.write_text(json.dumps(content))


def _bart(folder):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        TEXT, 320, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"], show_progress=False
    )
    tokenizer.save_model(str(folder))
    return {"rows": tokenizer.get_vocab_size()}


def _mbart(folder):
    return {"rows": len(_pieces(folder / "sentencepiece.bpe.model")) + 1 + 25 + 1}


def _mbart50(folder):
    _json(folder / "tokenizer_config.json", {"tokenizer_class": "MBart50Tokenizer", "src_lang": None})
    return {"rows": _mbart(folder)["rows"] + 27}


def _barthez(folder):
    ids = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3, "user_defined_symbols": ["<mask>"]}
    size = len(_pieces(folder / "sentencepiece.bpe.model", **ids))
    backend = needing("transformers").AutoTokenizer.from_pretrained(folder, tokenizer_type="barthez").backend_tokenizer
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A </s>", None, [("<s>", 0), ("</s>", 2)])
    backend.save(str(folder / "tokenizer.json"))
    return {"rows": size, "tokenizer_class": "BarthezTokenizer"}


def _bartpho(folder):
    """Its dict.txt lacks some of the pieces, and has a letter that the large model does not know."""
    whole = _pieces(folder / "sentencepiece.bpe.model", [*TEXT, *["village road"] * 30])
    kept = sorted({piece for line in whole.encode([*TEXT, "Ω"], out_type=str) for piece in line} - {"▁river"})
    write_lines(folder / "dict.txt", [f"{piece} 1" for piece in kept])
    return {"rows": len(kept) + 5, "tokenizer_class": "BartphoTokenizer"}


def _kobart(folder):
    tokenizer = tokenizers.SentencePieceBPETokenizer()
    special = ["<s>", "</s>", "<usr>", "<pad>", "<sys>", "<unk>", "<mask>"]
    tokenizer.train_from_iterator(TEXT, 100, special_tokens=special, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = dict(zip(("bos", "eos", "pad", "unk", "mask"), ("<s>", "</s>", "<pad>", "<unk>", "<mask>"), strict=True))
    _json(folder / "special_tokens_map.json", {f"{role}_token": token for role, token in roles.items()})
    ids = {"eos_token_id": 1, "pad_token_id": 3}
    return {"rows": tokenizer.get_vocab_size(), "tokenizer_class": "PreTrainedTokenizerFast", **ids}


def _chinese(folder):
    tokens = [
        "[PAD]",
        "[unused1]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *"桥在河旁边。a",
        *_WORDS.split(),
        "##s",
        "##ge",
    ]
    write_lines(folder / "vocab.txt", tokens)
    _json(folder / "tokenizer_config.json", {"do_lower_case": False})
    ids = {"pad_token_id": 0, "bos_token_id": 3, "eos_token_id": 4}
    return {"rows": len(tokens), "tokenizer_class": "BertTokenizer", **ids}


def _indic(folder):
    ids = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1, "control_symbols": ["[CLS]", "[SEP]", "[MASK]"]}
    size, added = len(_pieces(folder / "spiece.model", **ids)), ["<s>", "</s>", "<2bn>", "<2en>", "<2hi>"]
    _json(folder / "added_tokens.json", {token: id for id, token in enumerate(added, size)})
    _json(folder / "special_tokens_map.json", {"additional_special_tokens": added})
    ids = {"pad_token_id": 0, "bos_token_id": size, "eos_token_id": size + 1}
    return {"rows": size + len(added), "tokenizer_class": "AlbertTokenizer", **ids}


LAYOUTS = {
    "BART": Layout(_bart, "<s> TEXT </s>", "Bart"),
    "mBART-25": Layout(_mbart, "TEXT </s> TAG", tags=("en_XX", "hi_IN")),
    "mBART-50": Layout(_mbart50, "TAG TEXT </s>", tags=("en_XX", "hi_IN")),
    "BARThez": Layout(_barthez, "<s> TEXT </s>"),
    "BARTpho": Layout(_bartpho, "<s> TEXT </s>"),
    "KoBART": Layout(_kobart, "TEXT", "Bart"),
    "Chinese BART": Layout(_chinese, "<s> TEXT </s>", "Bart"),
    "IndicBART": Layout(
        _indic,
        "TEXT </s> TAG",
        tags=("<2en>", "<2hi>"),
        loading={"do_lower_case": False, "keep_accents": True, "use_fast": False},
    ),
}
