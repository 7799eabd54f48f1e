"""What bart-prep is timed against, each used in its fastest plain way. Usage: peers.py NAME THREADS ARGUMENT..."""

import os
import sys
from collections.abc import Iterator

SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
VOCAB_SIZE = 32000
NAME, THREADS, ARGUMENTS = sys.argv[1], int(sys.argv[2]), sys.argv[3:]


def line_batches(corpus: str) -> Iterator[list[str]]:
    with open(corpus, encoding="utf-8", newline="\n") as file:
        while lines := file.readlines(1 << 22):
            yield [line.rstrip("\n") for line in lines]


def gigabpe_train(corpus: str) -> None:
    import gigabpe

    gigabpe.train_bpe([corpus], VOCAB_SIZE, special_tokens=SPECIAL_TOKENS, pretokenizer="bytelevel", threads=THREADS)


def gigatoken_encode(corpus: str, tokenizer_json: str) -> None:
    import gigatoken

    tokenizer = gigatoken.Tokenizer(tokenizer_json)
    with open(corpus, "rb") as file:
        while chunk := file.read(1 << 23) + file.readline():
            tokenizer.encode_batch(gigatoken.BytesSource(chunk, b"\n"))


def gigatoken_strings(corpus: str, tokenizer_json: str) -> None:
    import gigatoken

    tokenizer = gigatoken.Tokenizer(tokenizer_json)
    for lines in line_batches(corpus):
        tokenizer.encode_batch(lines)


def bart_prep_strings(corpus: str, tokenizer_json: str) -> None:
    """It is no peer, but stands here so that it gets the very same lists."""
    import bart_prep

    tokenizer = bart_prep.Tokenizer.load(tokenizer_json)
    for lines in line_batches(corpus):
        tokenizer.encode_batch(lines)


def only_read(corpus: str) -> None:
    for _ in line_batches(corpus):
        pass


def sentencepiece_encode(corpus: str, model: str) -> None:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model)
    for lines in line_batches(corpus):
        processor.encode(lines, num_threads=THREADS)


def hf_train(corpus: str, tokenizer_json: str) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE, special_tokens=SPECIAL_TOKENS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(line_batches(corpus), trainer)
    tokenizer.save(tokenizer_json)


def hf_1_encode(corpus: str, tokenizer_json: str) -> None:
    """With the interface of tokenizers 1.0."""
    import tokenizers

    tokenizers.set_max_threads(THREADS)
    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_json).compile()
    for lines in line_batches(corpus):
        tokenizer.encode_batch(lines, add_special_tokens=False, encode_special_tokens=True)


def hf_ids(corpus: str, tokenizer_json: str) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_json)
    tokenizer.encode_special_tokens = True
    for lines in line_batches(corpus):
        tokenizer.encode_batch_fast(lines, add_special_tokens=False)


def hf_encode(corpus: str, tokenizer_json: str, encoded: str) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_json)
    tokenizer.encode_special_tokens = True
    tokens = [tokenizer.id_to_token(id) for id in range(tokenizer.get_vocab_size())]
    with open(encoded, "w", encoding="utf-8") as file:
        for lines in line_batches(corpus):
            file.writelines(
                " ".join([tokens[id] for id in one.ids]) + "\n" for one in tokenizer.encode_batch_fast(lines)
            )


if __name__ == "__main__":
    os.environ["RAYON_NUM_THREADS"] = str(THREADS)
    globals()[NAME](*ARGUMENTS)
