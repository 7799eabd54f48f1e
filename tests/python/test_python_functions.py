"""The functions do what the commands do, and their results print as the commands' do."""

import json
import pydoc
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import CORPUS_LINES, cli, contents, require, write_lines
from support.transformers_engine import arguments, out, recipe  # noqa: F401

import bart_prep
from bart_prep import GenerateSettings, ShardSettings, Texts, TrainSettings, UsageError


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(Path("text.txt"), CORPUS_LINES[:100] * 2)
    keys = ["output_dir = 'out'", "vocab_size = 300", "dedup = 'exact'", "num_shards = 2", "seed = 3", "valid_docs = 4"]
    return write_lines(Path("job.toml"), [*keys, "[[source]]", "name = 'text'", "paths = ['text.txt']"])


def test_run_takes_a_config(config):
    summary = bart_prep.run(config=config)
    printed = cli("run", "--config", config, "-o", "command").stdout
    assert contents(Path("out")) == contents(Path("command"))
    assert printed.replace("command/", "out/").startswith(f"{summary!r}\nNext:")


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"sharding": ShardSettings(valid_docs=7)}, ["--valid-docs", 7]),  # the file's dedup stays
        ({"sharding": ShardSettings(dedup="none")}, ["--dedup", "none"]),  # a default that is spelled out counts
        ({"sharding": ShardSettings(shard_size=5000)}, ["--shard-size", 5000]),
        ({"training": TrainSettings(vocab_size=280), "keep_shards": False}, ["-v", 280, "--no-keep-shards"]),
        ({"filtering": bart_prep.FilterSettings(min_chars=80)}, ["--min-chars", 80]),
    ],
)
def test_an_argument_overrides_the_config_as_a_flag_does(config, settings, flags):
    bart_prep.run(output_dir="python", config=config, **settings)
    cli("run", "--config", config, "-o", "command", *flags)
    assert contents(Path("python")) == contents(Path("command"))


def test_a_corpus_beside_the_configs_sources_or_no_folder_is_refused(config):
    with pytest.raises(UsageError, match="name no other corpus"):
        bart_prep.run(Texts(["a"]), config=config)
    with pytest.raises(UsageError, match="output folder"):
        bart_prep.run("text.txt")


def test_results_print_as_the_commands_print_them(config, bpe):
    bart_prep.run(config=config)
    assert f"{bart_prep.status('out')!r}\n" == cli("status", "out").stdout
    assert f"{bart_prep.check('out')!r}\n" == cli("check", "out").stdout
    assert f"{bart_prep.inspect('text.txt')!r}\n" == cli("inspect", "text.txt").stdout
    [metrics] = bart_prep.compare([bpe], "text.txt")
    assert f"{metrics.chars_per_token:.3f} characters per token" in repr(metrics)
    assert bart_prep.status("out").done and bart_prep.status("out").sources["text"]["read"]["documents"] == 200


def test_completion_and_help_show_the_api_without_importing_torch():
    assert {"Tokenizer", "Texts", "pretrain", "finetune", "generate", "evaluate", "status"} <= set(dir(bart_prep))
    page = pydoc.render_doc(bart_prep, renderer=pydoc.plaintext)
    assert all(f"class {name}(" in page or f"    {name}(" in page for name in bart_prep.__all__)
    assert all(getattr(bart_prep, name).__doc__ for name in bart_prep.__all__)
    code = "import sys; from bart_prep import *; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_pretrain_finetune_generate_and_evaluate_in_one_program(out, tmp_path):  # noqa: F811
    require(find_spec("sacrebleu"), "bart-prep[evaluate]")
    tiny = recipe(tmp_path)
    options = {"config": str(tiny), "engine": "transformers", "save_dir": str(tmp_path / "python")}
    planned = bart_prep.pretrain(out, **options, tokens="5k", dry_run=True)
    assert planned.progress is None and "5000" in planned.command and "not trained yet" in repr(planned)
    preview = cli("pretrain", out, "--config", tiny, "--engine", "transformers", "--preview", 2).stdout
    assert f"{bart_prep.pretrain(out, **options, preview=2)!r}\n" == preview

    trained = bart_prep.pretrain(out, **options, engine_args="--max_steps 3")
    cli(*arguments(out, tmp_path / "command", tiny, "--max_steps", 3))
    assert trained.progress.update == 3 == bart_prep.status(out).training[str(trained.save_dir)].update
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("python", "command")}) == 1
    assert bart_prep.Tokenizer.load(trained.save_dir).encode("the") == bart_prep.Tokenizer.load(out).encode("the")
    loss = bart_prep.evaluate(out, model=trained.save_dir)
    assert f"{loss!r}\n" == cli("evaluate", out, "--model", trained.save_dir).stdout

    rows = [{"source": f"the value {number}", "target": f"is the number {number} here"} for number in range(12)]
    pairs = bart_prep.pairs(rows[:8], tmp_path / "pairs", valid=rows[8:], tokenizer=out)
    tuned = bart_prep.finetune(
        pairs,
        model=trained.save_dir,
        save_dir=tmp_path / "tuned",
        engine="transformers",
        engine_args=["--max_steps", 2, "--use_cpu"],
    )
    sources, search = [row["source"] for row in rows[8:]], GenerateSettings(beam=2, min_length=3, max_length=5)
    outputs = bart_prep.generate(tuned.save_dir, Texts(sources), settings=search)
    flags = ["--json", "--beam", 2, "--min-length", 3, "--max-length", 5]
    printed = cli("generate", tuned.save_dir, *flags, stdin="\n".join(sources)).stdout
    assert outputs == [json.loads(line)["output"] for line in printed.splitlines()] and len(outputs) == 4
    scores = bart_prep.evaluate(pairs, model=tuned.save_dir, settings=search).scores
    assert scores == bart_prep.evaluate(pairs, outputs=Texts(outputs)).scores
    assert bart_prep.evaluate(pairs, outputs=Texts(row["target"] for row in rows[8:])).scores["chrf"] == 100
    assert len(bart_prep.generate(tuned.save_dir, Texts(["two\nlines", "", "x"]), settings=search)) == 3
    with pytest.raises(bart_prep.DataError, match=r"Texts\("):
        bart_prep.generate(tuned.save_dir, sources)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"engine": "torch"}, "auto, fairseq or transformers"), ({"passes": 0}, "above 0"), ({"tokens": "lots"}, "30B")],
)
def test_bad_options_of_a_training_are_refused(out, options, message):  # noqa: F811
    with pytest.raises(UsageError, match=message):
        bart_prep.pretrain(out, **options)


@pytest.mark.slow
def test_a_training_that_is_stopped_does_not_return_as_if_it_were_done(out, tmp_path):  # noqa: F811
    code = f"""
import os, signal, threading, time, bart_prep

def press_control_c():
    while not bart_prep.model.training_log.read_rows({str(tmp_path / "saved")!r}):
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGINT)

pretrain = bart_prep.pretrain
threading.Thread(target=press_control_c, daemon=True).start()
try:
    pretrain({str(out)!r}, config={str(recipe(tmp_path))!r}, save_dir={str(tmp_path / "saved")!r},
             engine="transformers", engine_args="--max_steps 900 --logging_steps 1")
except bart_prep.BartPrepError as error:
    print(error)
"""
    assert "The same call resumes" in subprocess.check_output([sys.executable, "-c", code], text=True)
    assert any((tmp_path / "saved").glob("checkpoint-*"))
