"""Slow, readable twins of the BPE kernels, and the real `tokenizers` library set up to do the same."""

import json
import re
from collections import Counter
from itertools import pairwise

from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from bart_prep.bpe.vocabulary import ALPHABET, Vocabulary

BART_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]

# Few distinct pieces, so that overlaps, ties and odd boundaries come up often.
_PIECES = [*"aaabbst'   1.\t\n\r\x1f\0é語🙂²\xa0\u3000\x85", "re", "ll", "'ve", "aaaaaaaaaaaaaaaaa", "<s>"]
texts = st.lists(st.sampled_from(_PIECES), max_size=30).map("".join)
documents = st.lists(texts, min_size=1, max_size=12)


def split(text, phrases=False):
    """Returns GPT-2's pre-tokens as bytes. It knows only the characters that `texts` draws from."""
    letter = "a-zé語"
    number = "1²"
    white = " \t\n\r\xa0\u3000\x85"
    more = f"(?: [{letter}]+| [{number}]+)*" if phrases else ""
    runs = f" ?[{letter}]+{more}| ?[{number}]+{more}| ?[^{letter}{number}{white}]+|[{white}]+(?![^{white}])|[{white}]+"
    return [word.encode() for word in re.findall(f"'s|'t|'re|'ve|'m|'ll|'d|{runs}", text)]


def spell(word):
    """Returns the byte-level symbol of each byte."""
    return [ALPHABET[byte] for byte in word]


def apply_merge(symbols, pair):
    """Joins every occurrence of the pair, from the left."""
    out = []
    for symbol in symbols:
        if out and (out[-1], symbol) == pair:
            out[-1] += symbol
        else:
            out.append(symbol)
    return out


def train(counts, size, special=BART_TOKENS, min_frequency=0):
    """Trains a BPE on word counts. It counts every pair afresh before each merge."""
    vocabulary = Vocabulary.initial(special)
    ids = vocabulary.ids
    words = [(spell(word), count) for word, count in counts.items()]
    while len(ids) < size:
        pairs = Counter()
        for symbols, count in words:
            for pair in pairwise(symbols):
                pairs[pair] += count
        best = min(pairs, key=lambda pair: (-pairs[pair], ids[pair[0]], ids[pair[1]]), default=None)
        if best is None or pairs[best] < min_frequency:
            break
        vocabulary.merges.append(best)
        ids.setdefault("".join(best), len(ids))
        words = [(apply_merge(symbols, best), count) for symbols, count in words]
    return vocabulary


def encode(vocabulary, text):
    """Returns a text's ids. In each pre-token, it applies the earliest merge that fits until none does."""
    ids = []
    for symbols in map(spell, split(text)):
        while present := [pair for pair in vocabulary.merges if pair in pairwise(symbols)]:
            at = list(pairwise(symbols)).index(present[0])
            symbols[at : at + 2] = ["".join(present[0])]
        ids += [vocabulary.ids[symbol] for symbol in symbols]
    return ids


def hf_tokenizer(vocabulary=None, prefix_space=False):
    """Returns the library's byte-level BPE with this vocabulary, or an untrained one."""
    tokenizer = Tokenizer(models.BPE(vocabulary.ids, vocabulary.merges) if vocabulary else models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    return tokenizer


def hf_train(lines, size, special=BART_TOKENS, min_frequency=0, prefix_space=False):
    """Returns the vocabulary that the library's trainer learns from the lines."""
    tokenizer = hf_tokenizer(prefix_space=prefix_space)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=min_frequency,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(lines, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return Vocabulary(model["vocab"], [tuple(merge) for merge in model["merges"]])


def hf_ids(path, lines):
    """Returns the library's ids for each line. It adds no special tokens, and reads those in the text as text."""
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(lines, add_special_tokens=False)]
