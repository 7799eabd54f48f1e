"""The real facebook/bart-base goes through each model command, to an export that stock transformers loads.

Its files have habits that our stand-ins lack: a tokenizer.json that does not name its kind, no tokenizer_config.json,
the search settings in config.json, and BartModel as its class. facebook/bart-large-cnn also has no row for <mask>. That
one is too large to run here, so its real config and tokenizer get a few random weights.
"""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from support import CORPUS_LINES, cli, write_lines
from support.exporting import lively_model, load_exported, logits_of, needing

pytestmark = [pytest.mark.hub, pytest.mark.slow]

BASE, CNN = "facebook/bart-base", "facebook/bart-large-cnn"
TEXTS = ["The old bridge crosses the river near the village.", "Räksmörgås är gott, doesn't it?"]
MASKED = "UN Chief Says There Is No <mask> in Syria"
SEARCH = ("num_beams", "no_repeat_ngram_size", "early_stopping", "forced_bos_token_id", "decoder_start_token_id")
# The rate is so low that the logits barely move, and high enough that they do.
ONE_UPDATE = {
    "fairseq": ["--cpu", "--lr", 1e-7, "--max-update", 1, "--warmup-updates", 0, "--num-workers", 0],
    "transformers": [
        *["--use_cpu", "--learning_rate", 1e-7, "--max_steps", 1, "--warmup_steps", 0, "--dataloader_num_workers", 0]
    ],
}


@dataclass(frozen=True)
class Behaviour:
    """What stock transformers makes of a model."""

    tokens: list  # of each text
    logits: list  # of each text, by position and id
    ids: dict  # of each token
    search: dict
    generated: list  # for each text

    @classmethod
    def of(cls, name):
        model, tokenizer = load_exported(name)
        texts = tokenizer(TEXTS).input_ids
        outputs = model.generate(**tokenizer(TEXTS, padding=True, return_tensors="pt"), min_length=0, max_length=10)
        return cls(
            [tokenizer.convert_ids_to_tokens(ids) for ids in texts],
            [logits_of(model, ids) for ids in texts],
            tokenizer.get_vocab(),
            {name: getattr(model.generation_config, name) for name in SEARCH},
            [text.strip() for text in tokenizer.batch_decode(outputs, skip_special_tokens=True)],
        )

    def largest_logit_change(self, original):
        """Compares the logits of the tokens that both models have a row for."""
        assert self.tokens == original.tokens
        rows = original.logits[0].shape[1]
        shared = [token for token in self.ids if original.ids.get(token, rows) < rows]
        new, old = ([model.ids[token] for token in shared] for model in (self, original))
        return max(np.abs(a[:, new] - b[:, old]).max() for a, b in zip(self.logits, original.logits, strict=True))


@pytest.fixture(scope="module")
def base(hub):
    needing("torch")
    hub(BASE, "model.safetensors")
    return BASE, Behaviour.of(BASE)


@pytest.fixture(scope="module")
def small_cnn(hub, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("cnn"), json.loads(hub(CNN, "config.json").read_bytes())
    model = lively_model("BartForConditionalGeneration", config["vocab_size"], max_position_embeddings=1024)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    del config["num_hidden_layers"]  # another name for encoder_layers
    sizes = {name: size for name, size in vars(model.config).items() if name.startswith(("d_", "encoder_", "decoder_"))}
    (folder / "config.json").write_text(json.dumps(config | sizes))
    shutil.copyfile(hub(CNN), folder / "tokenizer.json")
    return folder, Behaviour.of(folder)


@pytest.fixture(params=["base", "small_cnn"])
def published(request):
    """The name of a model, and its behaviour."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def folder(tmp_path):
    """A model takes 560 MB, and a checkpoint three times that."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def _export(model, folder):
    cli("export-hf", model, "-o", folder / "export")
    assert "tokens, BPE" in (folder / "export/README.md").read_text()
    return Behaviour.of(folder / "export")


def _pairs(model, folder):
    rows = write_lines(folder / "rows.jsonl", [json.dumps({"source": text, "target": text}) for text in TEXTS])
    cli("pairs", rows, "--valid", rows, "--tokenizer", model, "-o", folder / "pairs")
    return folder / "pairs"


def _text(model, folder):
    lines = write_lines(folder / "text.txt", [f"{TEXTS[0]} It is {age} years old." for age in range(6)])
    cli("run", lines, "--tokenizer", model, "--valid-docs", 2, "-o", folder / "out")
    return folder / "out"


def test_the_export_is_the_same_model(published, folder):
    name, original = published
    exported = _export(name, folder)
    assert exported.largest_logit_change(original) < 1e-5
    assert (exported.ids, exported.search, exported.generated) == (original.ids, original.search, original.generated)
    assert exported.ids["<mask>"] == 50264 and original.search["num_beams"] == 4
    assert (folder / "export/tokens-without-row.txt").exists() == (name != BASE)


def test_generate_fills_a_mask(base):
    assert cli("generate", BASE, stdin=MASKED).stdout == "UN Chief Says There Is No War in Syria\n"


def test_a_mask_without_a_row_is_read_as_text(small_cnn, folder):
    model, tokenizer = load_exported(small_cnn[0])
    inputs = tokenizer(MASKED, split_special_tokens=True, return_tensors="pt")
    expected = tokenizer.decode(model.generate(**inputs, min_length=8, max_length=8)[0], skip_special_tokens=True)
    cli("export-hf", small_cnn[0], "-o", folder / "export")
    for name in (small_cnn[0], folder / "export"):
        assert cli("generate", name, "--max-length", 5, stdin=MASKED).stdout.strip() == expected.strip()


def test_evaluate_sees_that_bart_copies_and_denoises(base, folder):
    assert json.loads(cli("evaluate", _pairs(BASE, folder), "--model", BASE, "--json").stdout)["chrf"] > 90
    assert json.loads(cli("evaluate", _text(BASE, folder), "--model", BASE, "--json").stdout)["loss"] < 3


@pytest.mark.parametrize("engine", ONE_UPDATE)
@pytest.mark.parametrize(("command", "prepare"), [("finetune", _pairs), ("pretrain", _text)])
def test_one_update_moves_it_a_little(request, published, folder, command, prepare, engine):
    request.getfixturevalue("fairseq") if engine == "fairseq" else needing("accelerate")
    name, original = published
    saved = folder / "saved"
    cli(
        command,
        prepare(name, folder),
        "--from",
        name,
        "--save-dir",
        saved,
        "--engine",
        engine,
        "--",
        *ONE_UPDATE[engine],
    )
    trained = _export(saved, folder)
    assert 0 < trained.largest_logit_change(original) < 0.5
    assert (trained.ids, trained.search) == (original.ids, original.search)
    if name == BASE:
        assert trained.generated == original.generated
        assert f"base_model: {BASE}" in (folder / "export/README.md").read_text()


def test_trimmed_it_keeps_its_logits_and_its_search(published, folder):
    name, original = published
    cli("trim", name, write_lines(folder / "text.txt", TEXTS + original.generated), "-o", folder / "trimmed")
    for trimmed in (Behaviour.of(folder / "trimmed"), _export(folder / "trimmed", folder)):
        assert trimmed.largest_logit_change(original) < 1e-4 and len(trimmed.ids) < 1000
        assert trimmed.search == original.search
        assert name != BASE or trimmed.generated == original.generated


def test_extended_it_keeps_its_ids_its_logits_and_its_search(published, folder):
    name, original = published
    text = write_lines(folder / "text.txt", [line for line in CORPUS_LINES if "чаю" in line])
    cli("extend-tokenizer", name, text, "--add", 20, "-o", folder / "tokenizer")
    cli("extend-model", name, "--tokenizer", folder / "tokenizer", "-o", folder / "extended")
    for extended in (Behaviour.of(folder / "extended"), _export(folder / "extended", folder)):
        assert extended.largest_logit_change(original) < 1e-4
        assert extended.ids.items() > original.ids.items() and extended.logits[0].shape[1] == 50265 + 20
        assert extended.search == original.search
        assert name != BASE or extended.generated == original.generated
