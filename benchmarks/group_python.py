"""`bart_prep.Tokenizer` on lists of strings beside gigatoken, and on one short string beside `tokenizers`."""

import timeit
from functools import partial
from pathlib import Path

from timing import Bench

SHORT_TEXTS = ["Hi", "The river rose.", "The river rose after three days of rain, and the old bridge was closed."]


def run(bench: Bench) -> None:
    for name in ("corpus.txt", "english.txt", "cjk.txt"):
        text, (_, tokenizer) = bench.text(name), bench.tokenizers(name)
        commands = {
            "Tokenizer.encode_batch": bench.peer("bart_prep_strings", text, tokenizer),
            "gigatoken": bench.peer("gigatoken_strings", text, tokenizer),
            "only making the lists": bench.peer("only_read", text),
        }
        bench.longer(2).race(f"Lists of strings, {name} ({text.stat().st_size / 1e6:.0f} MB)", commands)
    time_short_texts("BPE", bench.made("corpus-bpe", "train-tokenizer", bench.text()))
    time_short_texts("Unigram", bench.made("short-unigram", "train-tokenizer", bench.text(), "--model-type=unigram"))


def time_short_texts(title: str, folder: Path) -> None:
    import tokenizers

    import bart_prep

    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    encoders = {
        "Tokenizer.encode": bart_prep.Tokenizer.load(folder).encode,
        "tokenizers": lambda text: library.encode(text, add_special_tokens=False).ids,
    }
    print(f"\nOne string with a {title}, in microseconds, for {[len(text) for text in SHORT_TEXTS]} characters")
    for name, encode in encoders.items():
        best = (min(timeit.repeat(partial(encode, text), number=5000, repeat=7)) for text in SHORT_TEXTS)
        print(f"  {name:<34}", *(f"{seconds / 5000 * 1e6:7.1f}" for seconds in best))
