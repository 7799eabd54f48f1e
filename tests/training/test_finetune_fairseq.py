"""`finetune` and `--from` with real fairseq, on a task that a tiny model learns."""

import os
import shutil

import pytest
from support import cli, write_lines
from support.pretraining import TINY, TINY_TUNING, finetune, pretrain, records
from support.toy_text import hypotheses, sentences, summary, write_table

from bart_prep.model.training_log import read_progress

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("fairseq")

PRETRAINING = [*TINY, "--tokens-per-sample", 32, "--lr", 0.002, "--max-update", 40]
SOURCES = sentences("en", 20, seed=1)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A folder with `out`, its checkpoints and `pairs`; and the log of the pretraining."""
    folder, text = tmp_path_factory.mktemp("finetune"), sentences("en", 1500)
    cli("run", write_lines(folder / "corpus.txt", text), "-o", folder / "out", "-v", 340, "--valid-docs", 20)
    train = write_table(folder / "train.jsonl", text, map(summary, text))
    valid = write_table(folder / "valid.jsonl", SOURCES, map(summary, SOURCES))
    cli("pairs", train, "--valid", valid, "--tokenizer", folder / "out", "-o", folder / "pairs")
    return folder, pretrain(folder / "out", "--", *PRETRAINING).stdout


@pytest.fixture(scope="module")
def tuned(work):
    """A save dir that was trained in two runs and then moved away from everything else, and the two logs."""
    folder, _ = work
    arguments = [folder / "pairs", "--from", folder / "out/checkpoints", "--save-dir", folder / "first", "--"]
    logs = [finetune(*arguments, *TINY_TUNING, "--max-update", last, "--log-interval", 1).stdout for last in (5, 500)]
    return (folder / "first").rename(folder / "tuned"), logs


def test_it_starts_from_the_model_and_then_resumes_at_the_next_update(tuned):
    first, second = tuned[1]
    assert "loading pretrained model from" in first
    assert "loading pretrained model from" not in second
    assert [int(one["num_updates"]) for one in records(first + second, "train_inner")] == list(range(1, 501))
    assert read_progress(tuned[0]).update == 500


def test_fairseq_generate_and_generate_and_the_exported_model_give_the_same_text(work, tuned, fairseq, tmp_path):
    search = ["--gen-subset", "valid", "--beam", 1, "--cpu", "--num-workers", 0]
    search += ["--user-dir", tuned[0] / "plugin/bart_prep_fairseq", "--task", "bart_pairs"]
    theirs = hypotheses(
        fairseq("fairseq-generate", work[0] / "pairs", "--path", tuned[0] / "checkpoint_last.pt", *search)
    )
    assert theirs == list(map(summary, SOURCES))
    alone = shutil.copytree(tuned[0], tmp_path / "alone")
    assert cli("generate", alone, stdin="\n".join(SOURCES)).stdout.splitlines() == theirs
    cli("export-hf", alone, "-o", tmp_path / "hf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "hf")
    outputs = model.generate(**tokenizer(SOURCES, return_tensors="pt", padding=True))
    assert tokenizer.batch_decode(outputs, skip_special_tokens=True) == theirs


def test_a_finished_training_is_left_as_it_is(work):
    last = work[0] / "out/checkpoints/checkpoint_last.pt"
    saved = last.read_bytes()
    assert "has had its 40 updates" in pretrain(work[0] / "out", "--", *PRETRAINING).stderr
    assert last.read_bytes() == saved


def test_resuming_runs_no_code_from_a_checkpoint(work, tmp_path):
    import torch

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": MakesAFolder()}, tmp_path / "checkpoint_last.pt")
    done = pretrain(work[0] / "out", "--save-dir", tmp_path, "--", *PRETRAINING, status=1)
    if "older than 2.6" in done.stderr:
        pytest.skip("needs a fairseq with PyTorch 2.6 or later")
    assert "bart-prep runs no code from a checkpoint" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_training_that_chooses_by_bleu_resumes_and_generates(work, tmp_path):
    """fairseq then keeps NumPy arrays in its checkpoints."""
    bleu = ["--eval-bleu", "--eval-bleu-args", '{"beam": 1, "max_len_a": 0, "max_len_b": 4}']
    bleu += ["--best-checkpoint-metric", "bleu", "--maximize-best-checkpoint-metric"]
    arguments = [work[0] / "pairs", "--from", work[0] / "out/checkpoints", "--save-dir", tmp_path, "--"]
    for last in (1, 2):
        finetune(*arguments, *TINY_TUNING, *bleu, "--max-update", last)
    assert cli("generate", tmp_path, "--max-length", 3, stdin="The house.\n").stdout.count("\n") == 1


def test_pretraining_goes_on_from_a_hugging_face_folder_with_its_loss(work, tmp_path):
    folder, log = work
    cli("export-hf", folder / "out/checkpoints", "-o", tmp_path / "hf")
    words = [*TINY_TUNING, "--max-tokens", 1024, "--tokens-per-sample", 32, "--lr", 1e-9, "--max-update", 1]
    again = pretrain(folder / "out", "--from", tmp_path / "hf", "--save-dir", tmp_path / "more", "--", *words).stdout
    before, after = (float(records(one, "valid")[-1]["valid_loss"]) for one in (log, again))
    assert after == pytest.approx(before, abs=0.002)
    assert before < 7  # random weights have 8.4
