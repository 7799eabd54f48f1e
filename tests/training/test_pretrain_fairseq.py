"""`pretrain` with real fairseq: a tiny BART, trained on the CPU from raw text."""

import shlex
import subprocess

import pytest
from support import CORPUS_LINES, cli, write_lines
from support.pretraining import TINY, environment, pretrain, records, shards_read

pytestmark = pytest.mark.usefixtures("fairseq")


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("text") / "corpus.txt", CORPUS_LINES[::6])


@pytest.fixture(scope="module")
def out(text, bpe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrain") / "my résumé's data"
    cli("run", text, "-o", folder, "--tokenizer", bpe, "--num-shards", 2)
    return folder


@pytest.fixture(scope="module")
def logs(out):
    """Of a run that stops inside its second epoch, and of a pasted command that takes it through the sixth."""
    words = [*TINY, "--log-interval", 1, "--save-interval-updates", 4]
    first = pretrain(out, "--", *words, "--max-update", 15).stdout
    command = pretrain(out, "--dry-run", "--", *words, "--max-epoch", 6).stdout
    second = subprocess.run(["sh", "-c", command], capture_output=True, text=True, env=environment(), cwd="/")
    assert second.returncode == 0, second.stderr
    assert "hydra" not in second.stderr.lower()
    return first, second.stdout


def test_it_cycles_through_the_shards_and_the_loss_falls(logs):
    assert shards_read("".join(logs)) == {1: 0, 2: 1, 3: 0, 4: 1, 5: 0, 6: 1}
    assert "invalid sizes" not in "".join(logs)
    losses = [float(one["loss"]) for one in records("".join(logs), "train_inner")]
    assert sum(losses[-5:]) / 5 < losses[0] - 1.5
    valid = [float(one["valid_loss"]) for one in records("".join(logs), "valid")]
    assert valid[-1] < valid[0] - 1


def test_it_resumes_at_the_next_update(logs):
    before, after = ([int(one["num_updates"]) for one in records(log, "train_inner")] for log in logs)
    assert before == list(range(1, 16))
    assert after == list(range(16, 16 + len(after)))
    assert min(shards_read(logs[1])) == 2


def test_the_checkpoints_are_bounded(logs, out):
    assert "".join(logs).count("Saved checkpoint") > 10
    assert len(list((out / "checkpoints").glob("*.pt"))) == 5
    assert (out / "checkpoints/dict.txt").read_bytes() == (out / "dict.txt").read_bytes()


def test_it_refuses_to_resume_with_another_dictionary(logs, out, text, spm, tmp_path):
    cli("run", text, "-o", tmp_path, "--tokenizer", spm)
    last = out / "checkpoints/checkpoint_last.pt"
    saved = last.read_bytes()
    done = pretrain(tmp_path, "--save-dir", last.parent, "--", *TINY, "--max-epoch", 6, status=1)
    assert "Choose another --save-dir" in done.stderr
    assert "Traceback" not in done.stderr
    assert last.read_bytes() == saved


def test_stages_come_in_order_and_the_last_stays(text, bpe, tmp_path):
    cli("run", text, "-o", tmp_path, "--tokenizer", bpe, "--num-shards", 2, "--stages", "400,2000", "--valid-docs", 0)
    log = pretrain(tmp_path, "--", *TINY, "--max-epoch", 7, "--num-workers", 1).stdout
    assert list(shards_read(log).values()) == [0, 1, 2, 3, 2, 3, 2]


def test_without_a_gpu_it_says_how_to_use_the_cpu(out, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = pretrain(out, "--save-dir", tmp_path, "--", *TINY[1:], "--max-update", 1, status=1)
    assert "sees no GPU" in done.stderr
    assert "Traceback" not in done.stderr


def test_preview_shows_readable_inputs_and_targets(tmp_path):
    lines = [f"Räksmörgås number {n} costs 3.14 now. It is\x1b good! 今日は図書館に来ました。" for n in range(60)]
    out = tmp_path / "a:b"  # a colon cannot stand in fairseq's list of folders
    cli("run", write_lines(tmp_path / "corpus.txt", lines), "-o", out, "-v", 400, "--no-shuffle")
    shown = pretrain(out, "--preview", 3, "--", "--tokens-per-sample", 100).stdout.splitlines()
    inputs, targets = ([line[8:] for line in shown if line.startswith(side)] for side in ("input:", "target:"))
    assert len(inputs) == len(targets) == 3
    assert all("<mask>" in one for one in inputs)
    documents = [one for target in targets for one in target.removeprefix("<s>").split("</s>")[:-1]]
    assert len(documents) > 3
    assert [one.strip() for one in documents] == [
        line.replace("\x1b", "\\x1b") for line in cli("decode", out, "--limit", len(documents)).stdout.splitlines()
    ]
    assert not (out / "checkpoints").exists()


def test_preview_reports_a_flag_that_fairseq_does_not_know(out):
    assert "unrecognized arguments: --maks" in pretrain(out, "--preview", 1, "--", "--maks", 1, status=2).stderr


def test_fairseq_loads_the_checkpoint_and_generates(logs, out, fairseq):
    plugin = shlex.split(cli("pretrain", out, "--dry-run").stdout)[3]
    script = (
        "import sys, torch; from fairseq.models.bart import BARTModel\n"
        "bart = BARTModel.from_pretrained(sys.argv[1], 'checkpoint_last.pt', user_dir=sys.argv[2], bpe=None)\n"
        "print(bart.eval().generate([torch.tensor([0, 300, 4, 2])], beam=1, max_len_b=5)[0][0]['tokens'].tolist())"
    )
    tokens = fairseq("python", "-c", script, out / "checkpoints", plugin).splitlines()[-1]
    assert tokens.startswith("[0, ")
    assert tokens.endswith(", 2]")
