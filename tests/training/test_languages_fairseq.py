"""`pretrain --config mbart` and `finetune` with language tags, on real fairseq."""

import pytest
from support import cli, write_lines
from support.pretraining import TINY, TINY_TUNING, finetune, pretrain
from support.toy_text import hypotheses, sentences, words_of, write_table

pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("fairseq")

SOURCES = "[[source]]\nname = '{0}'\npaths = ['{0}.txt']\nlanguage = '{0}'"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    for language in ("en", "sv"):
        write_lines(folder / f"{language}.txt", sentences(language, 800))
    config = write_lines(folder / "job.toml", [SOURCES.format(language) for language in ("en", "sv")])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        cli("run", "--config", config, "-o", folder / "out", "-v", 360, "--valid-docs", 20)
    return folder / "out"


@pytest.fixture(scope="module")
def model(out):
    words = [*TINY, "--sample-break-mode", "eos", "--mask", 0.7, "--max-tokens", 512, "--max-update", 300]
    words += ["--validate-interval", 100, "--save-interval", 100]
    assert "will not take" not in pretrain(out, "--config", "mbart", "--", *words).stderr
    return out / "checkpoints"


def test_preview_shows_one_language_in_a_sample_and_its_tag_on_both_sides(out):
    shown = pretrain(out, "--config", "mbart", "--preview", 4, "--", "--tokens-per-sample", 40).stdout.splitlines()
    inputs, targets = ([line[8:] for line in shown if line.startswith(side)] for side in ("input:", "target:"))
    tags = [target.split()[-1] for target in targets]
    assert sorted(tags) == ["[en]", "[en]", "[sv]", "[sv]"]
    for source, target, tag in zip(inputs, targets, tags, strict=True):
        assert source.endswith(f"</s> {tag}")
        assert set(target.replace(".", " ").split()) <= {"<s>", "</s>", tag, *words_of(tag[1:-1])}


@pytest.mark.parametrize("language", ["en", "sv"])
def test_the_model_answers_in_the_language_of_its_tag(model, language):
    (answer,) = cli("generate", model, "--source-lang", language, stdin="<mask>\n").stdout.splitlines()
    words = answer.rstrip(".").split()
    assert len(words) > 3
    assert set(words) <= words_of(language)


def test_tuned_to_translate_it_gives_what_fairseq_generate_gives(out, model, fairseq, tmp_path):
    tables = [
        write_table(tmp_path / f"{seed}.jsonl", sentences("en", count, seed), sentences("sv", count, seed))
        for count, seed in ((1500, 1), (20, 2))
    ]
    data, tuned, languages = tmp_path / "pairs", tmp_path / "tuned", ["--source-lang", "en", "--target-lang", "sv"]
    cli("pairs", tables[0], "--valid", tables[1], *languages, "--tokenizer", model, "-o", data)
    finetune(data, "--from", model, "--save-dir", tuned, "--", *TINY_TUNING, "--max-update", 500)
    task = ["--user-dir", tuned / "plugin/bart_prep_fairseq", "--task", "bart_pairs"]
    search = ["--gen-subset", "valid", "--beam", 1, "--cpu", "--num-workers", 0]
    theirs = hypotheses(fairseq("fairseq-generate", data, "--path", tuned / "checkpoint_last.pt", *task, *search))
    assert theirs == sentences("sv", 20, 2)
    assert cli("generate", tuned, stdin="\n".join(sentences("en", 20, 2))).stdout.splitlines() == theirs
