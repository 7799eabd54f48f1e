"""`run`: the whole job, what it repeats, its config, and `status`."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module

import msgspec
import pytest
from support import BART_PREP, CORPUS_LINES, ROOT, cli, contents, write_lines

import bart_prep
from bart_prep.base.steps import Graph
from bart_prep.base.workers import Workers
from bart_prep.corpus.workspace import Workspace
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.job_steps import open_job_graph
from bart_prep.pipeline.status import StepState, step_states

SMALL = ["-v", 600, "--num-shards", 2]
MARKERS = {
    "tokenizer": "tokenizer/manifest-tokenizer.json",
    "dictionary": "dict.txt",
    "shard": "shards/manifest-shards.json",
    "encode": "data-bin/shard-00000/train.bin",
}


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The current folder, with corpus.txt and a finished run in out."""
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "corpus.txt", CORPUS_LINES[:400])
    cli("run", "corpus.txt", "-o", "out", *SMALL)
    return tmp_path


def redone(*flags, out="out"):
    def stamps():
        paths = {step: f"{out}/{name}" for step, name in MARKERS.items()}
        return {step: os.path.exists(path) and os.stat(path).st_mtime_ns for step, path in paths.items()}

    before = stamps()
    cli("run", "corpus.txt", "-o", out, *SMALL, *flags)
    return {step for step, stamp in stamps().items() if stamp != before[step]}


def stale(out="out"):
    return {one["step"] for one in json.loads(cli("status", out, "--json").stdout)["steps"] if one["state"] != "done"}


@pytest.mark.parametrize("backend", ["builtin", "hf", "sentencepiece"])
def test_every_document_comes_back_and_the_summary_is_true(tmp_path, backend):
    lines = [line for line in CORPUS_LINES if len(line) < 900][-700:]
    corpus = write_lines(tmp_path / "corpus.txt", [*lines, ""])
    out = tmp_path / "out"
    summary = cli("run", corpus, "-o", out, *SMALL, "--backend", backend).stdout
    train, valid = (list(bart_prep.decode(out, split=split)) for split in ("train", "valid"))
    assert sorted(train + valid) == sorted(lines)
    tokens = bart_prep.check(out).splits["train"].tokens
    for fact in ("693 to train on, 7 for", f"{tokens:,} in 693", f"{len(''.join(train)) / tokens:.2f}", "1 (blank)"):
        assert fact in summary
    assert f"bart-prep pretrain {out}" in summary
    assert (out / "dict.txt").read_bytes() == (out / "data-bin/shard-00001/dict.txt").read_bytes()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], set()),
        (["-t", 3, "--memory", "1MB"], set()),
        (["-v", 500], {"tokenizer", "dictionary", "encode"}),
        (["--seed", 1], set(MARKERS)),
        (["--num-shards", 1], {"shard", "encode"}),
        (["--max-length", 50], {"encode"}),
    ],
)
def test_a_second_run_repeats_what_is_stale_and_ends_as_a_fresh_one(work, flags, expected):
    assert redone(*flags) == expected
    cli("run", "corpus.txt", "-o", "fresh", *SMALL, *flags)
    assert contents(work / "out") == contents(work / "fresh")


def test_an_inputs_content_decides(work):
    corpus = work / "corpus.txt"
    corpus.write_bytes(corpus.read_bytes())
    assert (stale(), redone()) == (set(), set())
    corpus.write_bytes(corpus.read_bytes().replace(b"the", b"teh"))
    assert stale() == redone() == set(MARKERS)
    assert stale() == set()


def test_a_damaged_output_is_written_again(work):
    before = contents(work / "out")
    (work / "out/data-bin/shard-00000/train.bin").write_bytes(bytes(len(before[MARKERS["encode"]])))
    assert stale() == redone() == {"encode"}
    assert contents(work / "out") == before


def test_deleted_shards_make_nothing_stale_until_they_are_needed(work):
    for path in work.glob("out/shards/*.txt"):
        path.unlink()
    assert (stale(), redone()) == (set(), set())
    assert redone("--max-length", 50) == {"shard", "encode"}


def test_a_deleted_shard_folder_makes_no_data_stale(work):
    shutil.rmtree(work / "out/shards")
    assert "encode" not in stale()
    assert "encode" not in redone()


def test_out_can_be_moved(work):
    os.renames("out", "else/where")
    assert not any(str(work / "out").encode() in path.read_bytes() for path in work.rglob("*.json"))
    assert (stale("else/where"), redone(out="else/where")) == (set(), set())
    assert cli("decode", "else/where", "--limit", 1).stdout.rstrip("\n") in CORPUS_LINES


def test_a_given_tokenizer_is_copied_in_and_replaces_the_trained_one(work, spm, bpe):
    for tokenizer in (spm, bpe, "out/tokenizer"):
        cli("run", "corpus.txt", "-o", "out", "--tokenizer", tokenizer)
        assert contents(work / "out/tokenizer") == contents(spm if tokenizer == spm else bpe)
        assert stale() == set()


def test_flags_win_over_the_config(work):
    write_lines(
        work / "job.toml",
        ['corpus = "corpus.txt"', 'output-dir = "new"', "vocab_size = 300", "[shard]", 'shard_size = "1kB"'],
    )
    cli("run", "--config", "job.toml", *SMALL)
    assert contents(work / "new") == contents(work / "out")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vocab_sise = 3", "job.toml: unknown key vocab_sise. Did you mean vocab_size?"),
        ('backend = "fast"', "job.toml: backend must be one of builtin"),
        ("epochs = 1.5", "job.toml: epochs must be a whole number"),
        ("shuffle = 0", "job.toml: shuffle must be true or false"),
        ("epochs =", "job.toml is not valid TOML"),
    ],
)
def test_a_bad_config(tmp_path, line, message):
    config = write_lines(tmp_path / "job.toml", ["# A comment", line])
    assert message in cli("run", "corpus.txt", "-o", tmp_path / "out", "--config", config, status=2).stderr


@pytest.mark.parametrize(
    ("name", "file"),
    [("bart-bpe", "merges.txt"), ("bart-sentencepiece", "spm.bpe.model"), ("chatml-small", "merges.txt")],
)
def test_the_example_configs_run(tmp_path, name, file):
    corpus = write_lines(tmp_path / "corpus.txt", CORPUS_LINES[:200])
    cli("run", corpus, "-o", tmp_path / "out", "--config", ROOT / f"configs/{name}.toml")
    assert (tmp_path / "out/tokenizer" / file).exists()


def test_dry_run_writes_nothing(work):
    before = contents(work)
    assert cli("run", "corpus.txt", "-o", "new", "--dry-run").stdout.count("would run") == 4
    plan = cli("run", "corpus.txt", "-o", "out", *SMALL, "--max-length", 9, "--dry-run").stdout
    assert (plan.count("would run"), plan.count("up to date")) == (1, 3)
    assert "Disk space" in plan
    assert contents(work) == before


@pytest.mark.parametrize(
    "flags", [[], ["--dedup", "near"], ["--max-line-repeats", 3, "--epochs", 2], ["--tokenizer", "out/tokenizer"]]
)
def test_dry_run_foresees_the_tokens_and_the_disk_space(work, monkeypatch, flags):
    write_lines(work / "lines.txt", [f"{number} {line[:50]}." for number, line in enumerate(CORPUS_LINES * 10)])
    words = ["run", "lines.txt", "-o", "new", "--documents=lines", *flags, *["-v", 400] * ("--tokenizer" not in flags)]
    plan = cli(*words, "--dry-run").stdout
    peaks, remove_work = [], Workspace.remove_work

    def measure_and_remove(workspace):
        peaks.append(sum(path.stat().st_size for path in (work / "new").rglob("*") if path.is_file()))
        remove_work(workspace)

    monkeypatch.setattr(Workspace, "remove_work", measure_and_remove)
    cli(*words)
    tokens = sum(path.stat().st_size for path in work.glob("new/data-bin/*/train.bin")) / 2
    assert 0.7 < float(re.search(r"Tokens, about: ([\d.]+) million", plan)[1]) * 1e6 / tokens < 2
    assert 1 < float(re.search(r"needs ([\d.]+) MB", plan)[1]) * 1e6 / max(peaks) < 1.6
    assert "Memory, about: 4" in plan


@pytest.mark.slow
def test_one_large_document_takes_at_most_six_times_its_size(tmp_path):
    lines = [f"The mill {number % 997} stood by river {number % 7919} for years." for number in range(1_000_000)]
    corpus, other = write_lines(tmp_path / "a.txt", lines), write_lines(tmp_path / "b.txt", ["A second document."])
    # A child's peak starts from its parent's, so a small process stands between.
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"

    def peak(documents):
        command = [*BART_PREP, "run", corpus, other, "-o", tmp_path / documents, "--documents", documents]
        command += ["-v300", "-t2", "--valid-docs=0", "--memory=200MB"]
        printed = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True).stdout
        assert "checked" in printed
        return int(printed.split()[-1]) * 1024

    assert peak("file") - peak("lines") < 6 * corpus.stat().st_size


@pytest.mark.parametrize(
    "name", ["dict.txt", "tokenizer/vocab.json", "shards/valid.txt", "data-bin/shard-00000/train.bin"]
)
def test_a_file_that_we_did_not_write_is_never_replaced(work, name):
    theirs = write_lines(work / "new" / name, ["precious"])
    assert f"{name} exists" in cli("run", "corpus.txt", "-o", "new", *SMALL, status=1).stderr
    assert theirs.read_text() == "precious\n"


def test_an_old_layout_goes_but_the_users_files_in_it_stay(work):
    notes = write_lines(work / "out/data-bin/shard-00001/notes.txt", ["mine"])
    cli("run", "corpus.txt", "-o", "out", "-v", 600)
    assert list(notes.parent.iterdir()) == [notes]


@pytest.mark.parametrize(
    "arguments",
    [
        ["shard", "out/shards", "-o", "out/shards"],
        ["run", "out/shards/shard-00000.txt", "-o", "out", "--tokenizer", "out/tokenizer"],
        ["make-dict", "out/tokenizer", "-o", "out/tokenizer/tokenizer.json"],
        ["encode", "a.bpe", "--tokenizer", "out/tokenizer", "-o", ".", "--format", "text"],
    ],
)
def test_no_command_replaces_its_input(work, arguments):
    write_lines(work / "a.bpe", ["text"])
    before = contents(work)
    cli(*arguments, status=1)
    assert contents(work) == before


def test_a_later_format_is_refused_and_not_overwritten(work):
    path = work / "out/shards/manifest-shards.json"
    path.write_text(path.read_text().replace('"version": 2', '"version": 3'))
    assert "from a later bart-prep" in cli("run", "corpus.txt", "-o", "out", *SMALL, status=1).stderr


def test_the_last_stage_is_the_size_of_the_vocabulary(work):
    cli("run", "corpus.txt", "-o", "staged", "--stages", "300,600")
    assert contents(work / "staged/tokenizer") == contents(work / "out/tokenizer")


def test_the_manifest_notes_a_touched_or_copied_corpus_so_that_it_need_not_be_read_again(work):
    def assert_noted(shards):
        manifest = json.loads((shards / "manifest-shards.json").read_text())
        for file in manifest["inputs"] + manifest["outputs"]:
            assert (shards / file["path"]).stat().st_mtime_ns == file["mtime_ns"]
        assert (shards / manifest["inputs"][0]["path"]).samefile("corpus.txt")

    write_lines(work / "corpus.txt", CORPUS_LINES * 3)  # small files are not worth remembering
    cli("run", "corpus.txt", "-o", "out", *SMALL)
    for command in (["status", "out"], ["run", "corpus.txt", "-o", "out", *SMALL]):
        os.utime("corpus.txt", (len(command), len(command)))
        cli(*command)
        assert_noted(work / "out/shards")
    shutil.copytree("out", "copy/out", copy_function=shutil.copy)
    assert redone(out="copy/out") == {"shard"}  # its manifest, which notes the new places
    assert_noted(work / "copy/out/shards")
    assert redone(out="copy/out") == set()


def test_a_corrected_method_makes_just_that_step_stale(work, monkeypatch):
    monkeypatch.setattr("bart_prep.data.encode.EncodeStep.method_version", 3)
    assert stale() == redone() == {"encode"}
    assert stale() == set()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("shards/manifest-shards.json", '"shards"', '"shreds"'), ("manifest-run.json", '"corpus"', '"corpse"')],
)
def test_a_damaged_manifest_is_named_and_the_same_command_mends_it(work, name, old, new):
    path, before = work / "out" / name, contents(work / "out")
    path.write_text(path.read_text().replace(old, new))
    assert f"{name} is damaged" in cli("status", "out", status=1).stderr
    redone()
    assert (stale(), contents(work / "out")) == (set(), before)


@pytest.mark.parametrize("flags", [["--stages", "300,600", "--dropout", 0.1], ["--dedup", "exact", "-m", 2e-5]])
def test_without_stored_shards_the_data_and_its_manifests_are_the_same(work, flags):
    def written(out):
        paths = (path for path in (work / out).rglob("manifest-*.json") if "run" not in path.name)
        records = {path.relative_to(work / out): json.loads(path.read_text()) for path in paths}
        kept = {
            path: [one["settings"], one["counts"], [file["checksum"] for file in files if "shard-" not in file["path"]]]
            for path, one in records.items()
            for files in [one["inputs"] + one["outputs"]]
        }
        return kept, {name: one for name, one in contents(work / out).items() if not name.startswith("shards/shard-")}

    write_lines(work / "corpus.txt", (json.dumps({"text": f"{line}\n{line}"}) for line in CORPUS_LINES[:400]))
    opened = []
    sys.addaudithook(lambda event, details: event == "os.rename" and opened is not None and opened.append(details[1]))
    assert redone(*flags, "--no-keep-shards", out="lean") == set(MARKERS)
    stored, opened = {os.path.basename(path) for path in opened if str(path).endswith("jsonl")}, None
    assert stored == {"valid.jsonl"}
    redone(*flags)
    assert written("lean") == written("out") and not list(work.glob("lean/shards/shard-*"))
    assert stale("lean") == redone(*flags, "--no-keep-shards", out="lean") == set()
    (work / "lean/data-bin/shard-00001/train.bin").unlink()
    assert redone(*flags, "--no-keep-shards", out="lean") == {"shard"}  # the first folder was left alone
    assert written("lean") == written("out")


def test_a_run_that_stores_no_shards_calls_its_data_up_to_date_only_the_second_time(work):
    first, second = (cli("run", "corpus.txt", "-o", "lean", *SMALL, "--no-keep-shards").stderr for _ in range(2))
    assert "Encoded" in first and "up to date" not in first
    assert "Encoded" not in second and "2 of 2 encoded outputs: up to date" in second


@pytest.mark.parametrize("keep_shards", [True, False])
def test_the_step_in_the_development_guide_runs_and_resumes(work, keep_shards):
    names = {"msgspec": msgspec}
    for module in ("base.steps", "base.manifest", "data.encode"):
        names |= vars(import_module(f"bart_prep.{module}"))
    exec((ROOT / "docs/development.md").read_text().split("```py\n")[1].split("```")[0], names)
    job = Job.from_values(
        {"corpus": ["corpus.txt"], "num_shards": 2, "keep_shards": keep_shards, "output_dir": work / "new"}
    )
    for expected in ("stale", "done"):
        with open_job_graph(job) as graph, Workers(1) as workers:
            step = names["Weigh"](graph.encode, job.folder / "weights")
            Graph.__init__(graph, *graph.goals, step)
            assert step_states(graph)[-1] == StepState("weigh", expected)
            graph.run(workers)
            sizes = [path.stat().st_size for path in sorted(work.glob("new/data-bin/*/train.bin"))]
            assert [one.result.bytes for one in step.results()] == sizes
