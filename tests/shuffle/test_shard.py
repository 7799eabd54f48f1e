import gzip
import json
import os
import resource
import subprocess
from collections import Counter
from functools import partial
from itertools import chain

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BART_PREP, CORPUS_LINES, cli, contents, read_lines, write_lines

import bart_prep
from bart_prep import ShardSettings
from bart_prep.corpus import parts
from bart_prep.corpus.random_keys import position_keys
from bart_prep.shuffle import run_buffer, scatter, sorted_runs
from bart_prep.shuffle.sorted_runs import stable_order


def shard(corpus, folder, **settings):
    """The shards' documents, and the valid ones."""
    shards = [read_lines(path) for path in bart_prep.shard(corpus, folder, settings=ShardSettings(**settings))]
    return shards, read_lines(folder / "valid.txt") if (folder / "valid.txt").exists() else []


def counts_in(folder):
    return json.loads((folder / "manifest-shards.json").read_text())["counts"]


documents = st.lists(
    st.builds(lambda n, size: f"{n}{'x' * size}", st.integers(0, 40), st.sampled_from([0, 9, 3000])), min_size=1
)


@given(
    st.lists(documents, min_size=1, max_size=3),
    st.integers(1, 9),
    st.integers(1, 2),
    st.integers(0, 3),
    st.booleans(),
    st.sampled_from([1000, 10**6]),
)
def test_every_document_is_in_a_shard_or_counted(tmp_path_factory, files, shards, epochs, valid_docs, shuffle, memory):
    folder, lines = tmp_path_factory.mktemp("shard"), list(chain(*files))
    paths = [write_lines(folder / f"{number}.txt", one) for number, one in enumerate(files)]
    valid_docs = min(valid_docs, len(set(lines)) - 1)
    found, valid = shard(
        paths, folder / "out", num_shards=shards, epochs=epochs, valid_docs=valid_docs, shuffle=shuffle, memory=memory
    )
    assert len(valid) == len(set(valid).intersection(lines)) == valid_docs
    # It depends on the texts alone: not on their order, their files or their copies. And a larger one holds a smaller.
    distinct = write_lines(folder / "distinct.txt", [*sorted(set(lines), reverse=True), *["one more"] * 2])
    larger = shard(distinct, folder / "other", valid_docs=min(valid_docs + 1, len(set(lines))))[1]
    assert [text for text in larger if text != "one more"][:valid_docs] == valid[: len(larger) - ("one more" in larger)]
    kept = [line for line in lines if line not in valid]
    each = min(shards, len(kept))
    assert len(found) == each * epochs
    assert all(found)
    for epoch in range(epochs):
        order = list(chain(*found[epoch * each : (epoch + 1) * each]))
        assert sorted(order) == sorted(kept) if shuffle else order == kept
    counts = counts_in(folder / "out")
    assert counts["train_documents"] + counts["valid_documents"] + sum(counts["skipped"].values()) == len(lines)


def test_the_order_depends_on_seed_epoch_and_position_alone(corpus, tmp_path):
    flags = ["--num-shards", 3, "--epochs", 2]
    cli("shard", corpus, "-o", tmp_path / "a", *flags, "-t", 1)
    cli("shard", corpus, "-o", tmp_path / "b", *flags, "-t", 5, "--memory", "60kB", "--tmp-dir", tmp_path / "tmp")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert not list((tmp_path / "tmp").iterdir())
    shards = [read_lines(path) for path in sorted((tmp_path / "a").glob("shard-*"))]
    assert shards[0][:20] != shards[3][:20]
    assert shard(corpus, tmp_path / "c", num_shards=3, seed=1)[0][0][:20] != shards[0][:20]


@given(st.lists(st.builds(int.__add__, st.sampled_from([0, 1 << 37, (1 << 60) - 100]), st.integers(0, 99))))
def test_keys_that_are_equal_or_differ_in_their_last_bits_sort_as_in_python(keys):
    assert stable_order(np.array(keys, np.int64)).tolist() == sorted(range(len(keys)), key=keys.__getitem__)


def test_each_document_is_as_likely_to_be_held_out(tmp_path):
    _, valid = shard(write_lines(tmp_path / "a.txt", range(20000)), tmp_path / "out", valid_docs=2000)
    for groups in (Counter(int(text) // 2000 for text in valid), Counter(text[-1] for text in valid)):
        assert sum((count - 200) ** 2 / 200 for count in groups.values()) < 28  # 9 degrees of freedom, p = 0.001


def test_the_order_is_the_same_on_every_machine(tmp_path):
    corpus = write_lines(tmp_path / "a.txt", "abcdefghijklmnopqrstuvwxyz")
    [order], valid = shard(corpus, tmp_path / "out", valid_docs=3)
    assert ("".join(order), "".join(valid)) == ("ztyiupwlnfjcqvmhoabgesr", "dkx")


def test_the_shuffle_is_uniform_across_inputs(tmp_path):
    paths = [write_lines(tmp_path / f"{file}.txt", range(file * 10000, (file + 1) * 10000)) for file in range(4)]
    shards, _ = shard(paths, tmp_path / "out", valid_docs=0, num_shards=4, memory=400_000)
    order = np.array(list(chain(*shards)), int)
    table = np.histogram2d(order, np.arange(40000), 20)[0]
    # Chi-squared with 361 degrees of freedom: mean 361, deviation 27. Too even is as suspect as too uneven.
    assert 361 - 4 * 27 < ((table - 100) ** 2 / 100).sum() < 361 + 4 * 27
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.02


def test_every_order_of_four_documents_is_as_likely():
    orders = Counter(tuple(np.argsort(position_keys(("shuffle", seed, 0, 0), np.arange(4)))) for seed in range(12000))
    assert len(orders) == 24
    assert sum((count - 500) ** 2 / 500 for count in orders.values()) < 50  # 23 degrees of freedom, p = 0.001


def test_shards_are_even_and_the_default_valid_split_is_one_percent(corpus, tmp_path):
    cli("shard", corpus, "-o", tmp_path, "--shard-size", "50kB")
    sizes = [path.stat().st_size for path in tmp_path.glob("shard-*")]
    assert len(sizes) == -(-sum(sizes) // 50000)
    assert max(sizes) - min(sizes) <= 2 * max(len(line.encode()) + 1 for line in CORPUS_LINES)
    assert len(read_lines(tmp_path / "valid.txt")) == len(CORPUS_LINES) // 100


def test_a_valid_file_of_the_users_own(tmp_path):
    write_lines(tmp_path / "corpus/train.txt", ["a", "b"])
    (tmp_path / "corpus/dev.txt").write_bytes(b"c\r\n\r\nd")
    shards, valid = shard(tmp_path / "corpus", tmp_path / "out", valid=tmp_path / "corpus/dev.txt", shuffle=False)
    assert (shards, valid) == ([["a", "b"]], ["c", "d"])


@pytest.mark.parametrize("suffix", [".txt", ".jsonl"])
def test_shards_carry_awkward_documents_to_the_encoder_unchanged(bpe, tmp_path, suffix):
    texts = ["\ufeffmarked", '{"text": "looks like JSON"}', "ends in a return\r", "BZh91AY&SY"]
    if suffix == ".txt":
        (tmp_path / "a.txt").write_bytes("".join(f"{text}\r\n" for text in ["first", *texts]).encode())
    else:
        texts += ['two\nlines "\\\t\x01', "\0\0\0\0"]
        write_lines(tmp_path / "a.jsonl", (json.dumps({"body": text}) for text in ["first", *texts]))
    flags = ["--num-shards", 99, "--valid-docs", 0, "--no-shuffle", "--text-field", "body"]
    assert "only" in cli("shard", tmp_path / f"a{suffix}", "-o", tmp_path / "shards", *flags).stderr
    assert (tmp_path / f"shards/shard-00001{suffix}").exists()
    bart_prep.encode(tmp_path / "shards", tmp_path / "data", tokenizer=bpe)
    assert list(bart_prep.decode(tmp_path / "data")) == ["first", *texts]


def test_many_files_and_shards_need_few_descriptors(tmp_path):
    for number in range(300):
        write_lines(tmp_path / f"corpus/{number}.txt", [f"{number} {line}" for line in range(3)])
    command = [*BART_PREP, "shard", tmp_path / "corpus", "-o", tmp_path / "out", "--num-shards", "80", "-t", "4"]
    subprocess.run(command, check=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48)))
    assert len({line for path in (tmp_path / "out").glob("*.txt") for line in read_lines(path)}) == 900


@pytest.mark.parametrize(
    ("content", "cause"), [(b"only\nonly\n", "--valid-docs 0"), (b"\n \n", "no documents"), (b"a\n\xff\n", "a.txt:2")]
)
def test_nothing_to_shard_leaves_nothing(tmp_path, content, cause):
    (tmp_path / "a.txt").write_bytes(content)
    assert cause in cli("shard", tmp_path / "a.txt", "-o", tmp_path / "out", status=1).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "command", [["shard", "--num-shards", 3], ["count-words", "-m", 0.0001]], ids=lambda one: one[0]
)
@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.parquet"])
def test_tasks_share_one_file_in_slices_and_give_the_bytes_of_one(tmp_path, command, name):
    lines, path = [line if number % 7 else "" for number, line in enumerate(CORPUS_LINES)], tmp_path / name
    if name == "a.parquet":
        pyarrow.parquet.write_table(pyarrow.table({"text": lines}), path, row_group_size=100)
    else:
        write_lines(path, lines if name == "a.txt" else (json.dumps({"text": line}) for line in lines))
    command = [*command, "--documents", "lines"]
    cli(*command, path, "-o", tmp_path / "alone")
    for index in (1, 2, 0):
        task = ["--task-index", index, "--task-count", 3, "--slice-size", "40kB"]
        assert "(slice " in cli(*command, path, "-o", tmp_path / "tasks", *task).stderr
    assert contents(tmp_path / "tasks") == contents(tmp_path / "alone")
    tasks, alone = (json.loads(next(tmp_path.glob(f"{one}/manifest-*")).read_text()) for one in ("tasks", "alone"))
    assert all(tasks[key] == alone[key] for key in ("settings", "inputs", "counts"))


def test_a_slice_names_the_true_line_and_a_large_archive_gets_advice(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"line\n" * 5000 + b"\xff\n")
    (tmp_path / "b.gz").write_bytes(gzip.compress("\n".join(CORPUS_LINES).encode()))
    flags = ["-o", tmp_path / "out", "--phase=scatter", "--slice-size=4kB"]
    assert "a.txt:5001:" in cli("shard", tmp_path / "a.txt", *flags, status=1).stderr
    assert "b.gz, which cannot be cut into slices" in cli("shard", tmp_path / "b.gz", *flags).stderr


@pytest.mark.parametrize("flags", [[], ["--no-shuffle"], ["--epochs", 2]])
def test_runs_in_sections_give_the_same_bytes(tmp_path, corpus, monkeypatch, flags):
    words = ["shard", corpus, "--num-shards", 3, "--memory=200kB", "-t", 5, *flags, "-o"]
    cli(*words, tmp_path / "whole")
    monkeypatch.setattr(run_buffer, "_LEAST_SECTION", 1000)
    cli(*words, tmp_path / "cut", "--phase=scatter")
    assert len(list(tmp_path.glob("cut/.*/*.runs"))) == 5
    cli(*words, tmp_path / "cut")
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


def test_more_threads_make_no_more_runs(tmp_path):
    for number in range(16):
        write_lines(tmp_path / f"text/{number}.txt", CORPUS_LINES[:400])

    def runs(threads):
        cli(
            "shard",
            tmp_path / "text",
            "-o",
            tmp_path / str(threads),
            "--phase=scatter",
            "--memory=200kB",
            "--no-shuffle",  # or they would be merged
            "-t",
            threads,
        )
        return sum(
            len(json.loads(one.read_text())["counts"]["runs"]) for one in tmp_path.glob(f"{threads}/.*/manifest-*")
        )

    assert 16 < runs(2) == runs(16)


def test_a_low_weight_does_not_break_a_large_source_into_many_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(scatter, "_SMALL_BUFFER", 1 << 20)
    write_lines(tmp_path / "crawl.txt", [f"{number:01000}" for number in range(30_000)])
    (tmp_path / "job.toml").write_text(f'[[source]]\nname = "crawl"\npaths = ["{tmp_path}/crawl.txt"]\nweight = 0.01')
    cli("shard", "--config", tmp_path / "job.toml", "-o", tmp_path / "out", "--phase=scatter", "--valid-docs=0")
    [manifest] = tmp_path.glob("out/.*/manifest-scatter-*")
    assert len(json.loads(manifest.read_text())["counts"]["runs"]) <= 8


@pytest.mark.parametrize("flags", [[], ["--epochs", 2]])
def test_merged_runs_give_the_same_bytes(tmp_path, corpus, monkeypatch, flags):
    words = ["shard", corpus, "--num-shards", 3, "-t", 3, *flags, "-o"]
    cli(*words, tmp_path / "whole")
    monkeypatch.setattr(run_buffer, "_LEAST_MERGED", 4)
    cli(*words, tmp_path / "merged", "--memory=30kB", "--phase=scatter")
    [manifest] = tmp_path.glob("merged/.*/manifest-scatter-*")
    assert 2 < len(json.loads(manifest.read_text())["counts"]["runs"]) < corpus.stat().st_size / 15_000
    assert len(list(manifest.parent.iterdir())) == 3  # with the merged runs and the size of the slices
    cli(*words, tmp_path / "merged", "--memory=30kB")
    assert contents(tmp_path / "merged") == contents(tmp_path / "whole")


def test_twice_the_corpus_takes_about_twice_the_opens_and_reads(tmp_path, monkeypatch):
    """The default memory and shard size at 1 : 250, for corpora of 3 to 12 GB."""
    generator, calls = np.random.default_rng(0), Counter()

    def count_call(name, real, *arguments, **options):
        calls[name] += 1
        return real(*arguments, **options)

    for owner, name in [(os, "open"), (np, "memmap"), (sorted_runs, "read_into")]:
        monkeypatch.setattr(owner, name, partial(count_call, name, getattr(owner, name)))
    opens, reads = [], []
    for size in (12, 24, 48):
        for number in range(4):
            write_lines(tmp_path / f"{size}/{number}.txt", [generator.bytes(125).hex() for _ in range(1000 * size)])
        words = [
            "shard",
            tmp_path / str(size),
            "-o",
            tmp_path / f"out{size}",
            "--memory=4MB",
            "--shard-size=6MB",
            "-t4",
        ]
        cli(*words, "--valid-docs=0", "--phase=scatter")
        del calls["read_into"]  # those of the merging, whose number the memory limits
        cli(*words, "--valid-docs=0")
        opens.append(calls["open"] + calls["memmap"])
        reads.append(calls["read_into"])
        calls.clear()
    for counts in (opens, reads):
        assert 0 < counts[2] < 2.3 * counts[1] < 2.3**2 * counts[0], counts


def test_a_huge_corpus_has_larger_parts_and_no_more(tmp_path, corpus, monkeypatch):
    monkeypatch.setattr(parts, "MOST_PARTS", 5)
    cli("shard", corpus, "-o", tmp_path, "--phase=scatter", "--slice-size=4kB")
    assert 5 <= len(list(tmp_path.glob(".*/manifest-scatter-*"))) <= 6
