"""Direct `encode`, both engines of `preprocess`, and fairseq-preprocess by itself write the same bytes."""

import json
import random
import re
import string
import sys
from itertools import islice, product

import pytest
from support import CORPUS_LINES, cli, contents, read_lines, read_sequences, write_lines
from tokenizers import Tokenizer

from bart_prep.cli.step_commands import _IDLE_VALUES

LINES = CORPUS_LINES[:500] + CORPUS_LINES[-50:]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch, fairseq):
    monkeypatch.chdir(tmp_path)


def data(folder):
    ours_alone = ("manifest-data.json", "preprocess.log")
    return {name: content for name, content in contents(folder).items() if not name.endswith(ours_alone)}


@pytest.fixture(scope="module")
def wide(bpe, tmp_path_factory):
    """A byte-level tokenizer with 70,000 tokens before those that the text uses."""
    spec = json.loads((bpe / "tokenizer.json").read_text("utf-8"))
    vocabulary = spec["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    unused = ["QZ" + "".join(letters) for letters in islice(product(string.ascii_letters, repeat=3), 70_000)]
    spec["model"]["vocab"] = {token: id for id, token in enumerate(tokens[:261] + unused + tokens[261:])}
    path = tmp_path_factory.mktemp("wide") / "tokenizer.json"
    Tokenizer.from_str(json.dumps(spec)).save(str(path))
    return path


@pytest.mark.parametrize(("kind", "width"), [("bpe", 2), ("spm", 2), ("wide", 4)])
def test_direct_encoding_and_both_engines_agree(request, tmp_path, kind, width):
    tokenizer, shards = request.getfixturevalue(kind), 2 if kind == "bpe" else 1
    encoded = "en,co ded"  # fairseq cuts --validpref at commas
    cli("shard", write_lines(tmp_path / "corpus.txt", LINES), "-o", "shards", "--num-shards", shards)
    cli("encode", "shards", "--tokenizer", tokenizer, "-o", "direct")
    cli("encode", "shards", "--tokenizer", tokenizer, "-o", encoded, "--format", "text")
    cli("make-dict", tokenizer, "-o", "dict.txt")
    for engine in ("builtin", "fairseq"):
        cli("preprocess", encoded, "--srcdict", "dict.txt", "--destdir", engine, "--engine", engine, "--workers", 2)
        assert contents(tmp_path / engine) == contents(tmp_path / "direct")
        cli("check", engine, "--tokenizer", tokenizer)
    sequences = read_sequences("fairseq/shard-00000/train")
    assert (tmp_path / "fairseq/shard-00000/train.bin").stat().st_size == width * sum(len(one) + 1 for one in sequences)
    assert (max(map(max, sequences)) > 65535) == (width == 4)


@pytest.fixture
def pair(tmp_path, bpe):
    """PREFIX.bpe.en and PREFIX.bpe.de for five prefixes, with blank lines."""
    for number, prefix in enumerate(("train", "a", "b", "c", "d")):
        lines = [*LINES[number :: 1 if prefix == "train" else 20], ""]
        write_lines(tmp_path / f"raw/{prefix}.en", lines)
        write_lines(tmp_path / f"raw/{prefix}.de", [line[::-1] for line in reversed(lines)])
    cli("encode", "raw", "--keep-lines", "--tokenizer", bpe, "-o", ".")
    cli("make-dict", bpe, "-o", "dict.txt")


@pytest.mark.parametrize(
    ("flags", "engines"),
    [
        ("--validpref a.bpe,b.bpe --testpref c.bpe,d.bpe --srcdict dict.txt --joined-dictionary", "builtin fairseq"),
        ("--validpref a.bpe --thresholdsrc 3 --nwordstgt 301 --padding-factor 64", "builtin fairseq"),
        ("--joined-dictionary --nwordssrc 500 --thresholdtgt 1000 --padding-factor 1", "builtin"),
        ("--tgtdict dict.txt --dict-only", "builtin fairseq"),
    ],
)
def test_a_language_pair_is_what_fairseq_makes_of_the_same_flags(tmp_path, fairseq, pair, flags, engines):
    arguments = ["-s", "en", "-t", "de", "--trainpref", "train.bpe", *flags.split()]
    fairseq("fairseq-preprocess", *arguments, "--destdir", "real")
    assert {"dict.en.txt", "dict.de.txt"} <= data(tmp_path / "real").keys()
    for engine in engines.split():
        cli("preprocess", *arguments, "--destdir", engine, "--engine", engine)
        assert data(tmp_path / engine) == data(tmp_path / "real")


def test_a_dictionary_over_shards_is_fairseqs_over_their_concatenation(tmp_path, fairseq, spm):
    cli("shard", write_lines(tmp_path / "corpus.txt", LINES), "-o", "shards", "--num-shards", 2)
    cli("encode", "shards", "--tokenizer", spm, "-o", "encoded", "--format", "text")
    write_lines(
        tmp_path / "all", [line for path in sorted(tmp_path.glob("encoded/shard*")) for line in read_lines(path)]
    )
    others = ["--validpref", "encoded/valid.bpe", "--testpref", "encoded/shard-00001.bpe"]
    fairseq("fairseq-preprocess", "--only-source", "--trainpref", "all", *others, "--destdir", "real")
    for engine in ("builtin", "fairseq"):
        result = cli("preprocess", "encoded", "--destdir", engine, "--engine", engine)
        assert "its ids are not the tokenizer's" in result.stderr
        real = {
            name.replace("test", "train"): one for name, one in data(tmp_path / "real").items() if "train" not in name
        }
        assert data(tmp_path / engine / "shard-00001") == real
    assert data(tmp_path / "builtin") == data(tmp_path / "fairseq")


def test_odd_white_space_and_symbols_are_read_as_fairseq_reads_them(tmp_path, fairseq):
    white = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace() and chr(code) != "\r"]
    symbols = [
        "<s>",
        "</s>",
        "<unk>",
        "madeupword0000",
        "\0",
        "\x1b",
        "é",
        "\ufeff",
        "\uffff",
        "🙂",
        "x" * 16,
        "x" * 99,
    ]
    pieces = random.Random(0).choices([*white, "\r\n"] + symbols * 2 + [" "] * 30, k=5000)
    (tmp_path / "odd.xx").write_bytes("".join(["a ", *pieces, " z"]).encode())
    arguments = ["--only-source", "--source-lang", "xx", "--trainpref", "odd"]
    fairseq("fairseq-preprocess", *arguments, "--destdir", "real")
    assert "has <s> or <pad>" in cli("preprocess", *arguments, "--max-unk-rate", 1).stderr
    assert data(tmp_path / "data-bin") == data(tmp_path / "real")
    assert "train.xx-None.xx.bin" in data(tmp_path / "real")


def test_ids_widen_at_the_size_where_fairseqs_do(tmp_path, fairseq):
    for language, size in (("narrow", 65_499), ("wide", 65_500)):
        write_lines(tmp_path / f"{language}.txt", [f"{id} 1" for id in range(4, size)])
        write_lines(tmp_path / f"text.{language}", [f"4 {size - 1}"])
    arguments = "-s narrow -t wide --trainpref text --srcdict narrow.txt --tgtdict wide.txt".split()  # noqa: SIM905
    fairseq("fairseq-preprocess", *arguments, "--destdir", "real")
    cli("preprocess", *arguments)
    assert data(tmp_path / "data-bin") == data(tmp_path / "real")
    assert [len(data(tmp_path / "real")[f"train.narrow-wide.{side}.bin"]) for side in ("narrow", "wide")] == [6, 12]


def test_further_flags_reach_fairseq_and_further_training_files_are_numbered(tmp_path, pair):
    write_lines(tmp_path / "a.bpe.align", ["0-0"] * len(read_lines(tmp_path / "a.bpe.en")))
    arguments = ["-s", "en", "-t", "de", "--trainpref", "a.bpe,b.bpe", "--testpref", "c.bpe", "--max-unk-rate", 1]
    cli("preprocess", *arguments, "--destdir", "builtin")
    cli("preprocess", *arguments, "--destdir", "fairseq", "--engine", "fairseq", "--", "--align-suffix", "align")
    made = data(tmp_path / "fairseq")
    assert made.pop("train.align.en-de.bin") and made.pop("train.align.en-de.idx")
    assert made == data(tmp_path / "builtin")
    assert len(read_sequences("fairseq/train1.en-de.de")) == len(read_lines(tmp_path / "b.bpe.de"))


LIST_FLAGS = """
import json
from fairseq import options
actions = options.get_preprocessing_parser()._actions
print(json.dumps([(one.option_strings, one.nargs == 0, one.default, list(one.choices or ())) for one in actions]))
"""
ALIGNMENTS = ["--align-suffix", "align", "--alignfile", "train.bpe.align"]
PAIR = ["-s", "en", "-t", "de", "--trainpref", "train.bpe", "--validpref", "a.bpe"]


def test_every_flag_of_fairseq_preprocess_is_taken(tmp_path, fairseq, pair):
    """Those that --help lists are compared above. All the others are given at once, with fairseq's defaults."""
    documented = set(re.findall(r"(?<![\w-])--?[a-z-]+", cli("preprocess", "--help").stdout.partition("Options:")[2]))
    arguments = []
    for flags, is_switch, default, choices in json.loads(fairseq("python", "-c", LIST_FLAGS).splitlines()[-1]):
        if documented.issuperset(flags) or flags[0] in [*ALIGNMENTS, "--user-dir"]:
            continue
        [flag] = flags
        arguments += [flag] if is_switch else [flag, next(one for one in (default, *choices, 1) if one is not None)]
    assert {"--dataset-impl", "--task", "--tokenizer", "--bpe", "--seed", "--cpu"} < set(arguments)
    fairseq("fairseq-preprocess", *PAIR, *arguments, "--destdir", "real")
    cli("preprocess", *PAIR, *arguments)
    assert data(tmp_path / "data-bin") == data(tmp_path / "real")

    for flag, value in [ALIGNMENTS[:2], ALIGNMENTS[2:], ("--user-dir", "tasks"), ("--task", "cross_lingual_lm")]:
        error = cli("preprocess", *PAIR, flag, value, status=2).stderr
        assert f"takes {flag} {value}. Add --engine fairseq" in error
    error = cli("preprocess", *PAIR, "--dataset-impl", "lazy", "--engine", "fairseq", status=2).stderr
    assert "only --dataset-impl mmap. Run fairseq-preprocess" in error


def test_word_alignments_are_fairseqs_with_its_engine(tmp_path, fairseq, pair):
    write_lines(tmp_path / "train.bpe.en", ["Ġa Ġb", "Ġc"])
    write_lines(tmp_path / "train.bpe.de", ["Ġd Ġe", "Ġf"])
    write_lines(tmp_path / "train.bpe.align", ["0-1 1-0", "0-0"])
    arguments = [*PAIR[:-2], *ALIGNMENTS]
    fairseq("fairseq-preprocess", *arguments, "--destdir", "real")
    cli("preprocess", *arguments, "--engine", "fairseq")
    assert data(tmp_path / "data-bin") == data(tmp_path / "real")
    assert {"alignment.en-de.txt", "train.align.en-de.bin"} < data(tmp_path / "real").keys()


def test_the_tasks_that_need_no_fairseq_read_and_build_dictionaries_as_its_default_task_does(fairseq):
    program = """
import sys
from fairseq.tasks import FairseqTask, get_task
for task in map(get_task, sys.argv[1:]):
    print(all(getattr(task, name).__func__ is getattr(FairseqTask, name).__func__
              for name in ("load_dictionary", "build_dictionary")))
"""
    tasks = _IDLE_VALUES["--task"].split()
    answers = fairseq("python", "-c", program, *tasks, "cross_lingual_lm").splitlines()
    assert answers[-len(tasks) - 1 :] == ["True"] * len(tasks) + ["False"]


def test_a_failure_of_fairseq_is_shown_and_leaves_nothing(tmp_path, pair):
    arguments = ["--only-source", "--trainpref", "a.bpe.en", "--srcdict", "dict.txt", "--engine", "fairseq"]
    assert "unrecognized arguments: --no-such" in cli("preprocess", *arguments, "--", "--no-such", status=1).stderr
    assert not (tmp_path / "data-bin").exists()


def test_output_that_lacks_a_line_is_caught(tmp_path, pair):
    """The real program, behind a script that hands it a shorter file."""
    write_lines(tmp_path / "short", read_lines(tmp_path / "a.bpe.en")[1:])
    script = '#!/bin/sh\nexec "$BART_PREP_FAIRSEQ_ENV/bin/fairseq-preprocess" "$@" --trainpref short'
    write_lines(tmp_path / "env/bin/fairseq-preprocess", [script]).chmod(0o755)
    arguments = ["--only-source", "--trainpref", "a.bpe.en", "--srcdict", "dict.txt", "--engine", "fairseq"]
    assert "but fairseq-preprocess wrote" in cli("preprocess", *arguments, "--fairseq-env", "env", status=1).stderr
    assert not (tmp_path / "data-bin").exists()
