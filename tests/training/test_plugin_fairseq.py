"""What training is given, from raw text through real fairseq's batches, judged by a naive reading of the text."""

import json
import pickle
import random
import re
import shlex
import unicodedata
from functools import cache
from itertools import accumulate, groupby, pairwise
from pathlib import Path

import pytest
from support import CORPUS_LINES, cli, read_sequences, write_lines
from support.denoising import numbered_data, pairs_of, tagged_data

from bart_prep.data.id_mapping import IdMapping
from bart_prep.denoising.dataset import DenoisingDataset
from bart_prep.tokenizer.loading import load_tokenizer

CASES = {
    "byte-level English": [],
    "byte-level CJK": [],
    "sentencepiece English": ["--backend", "sentencepiece"],
    "sentencepiece CJK": ["--backend", "sentencepiece"],
    "multi-word English": ["--multiword-share", 0.2],
}
MODES = {"recipe": [], "masked": ["--permute-sentences", "0"], "permuted": ["--mask", "0"]}
SENTENCE_END = re.compile(r"[.!?][\"')\]»’”]*(?=\s)|[。！？]+[」）]*")


def documents(language):
    """Of one sentence, of a few, and of more than a sample holds."""
    chance = random.Random(0)
    letters = [chr(code) for code in (*range(0x3042, 0x3093), *range(0x4E00, 0x5200))]
    weights = list(accumulate(1 / rank for rank in range(1, len(letters) + 1)))

    def paragraph():
        if language == "English":
            return chance.choice(CORPUS_LINES[:-200])
        text = "".join(chance.choices(letters, cum_weights=weights, k=chance.randrange(8, 70)))
        return text + chance.choice(["。", "。", "！", "？", "。」"])

    joint = " " if language == "English" else ""
    return [joint.join(paragraph() for _ in range(chance.choice([1, 2, 4, 8, 40]))) for _ in range(480)]


@pytest.fixture(scope="module")
def found(fairseq, tmp_path_factory):
    folder, jobs = tmp_path_factory.mktemp("noise"), {}
    for case, flags in CASES.items():
        corpus = write_lines(folder / f"{case}.txt", documents(case.split()[1]))
        cli("run", corpus, "-o", folder / case, "-v", 2000, *flags)
        plugin = folder / next(iter(CASES)) / "plugin/bart_prep_fairseq"  # one process can import only one copy
        for mode, words in MODES.items():
            command = cli("pretrain", folder / case, "--dry-run", "--", "--user-dir", plugin, *words).stdout
            jobs[f"{case}/{mode}"] = [*shlex.split(command)[1:], "--num-workers", "0"]
    jobs["again"] = [*jobs["byte-level English/recipe"], "--num-workers", "1"]
    tokenizer = folder / "byte-level English/tokenizer"
    others = {
        "tagged": [tagged_data(folder / "tagged", tokenizer)],
        "tags appended": [tagged_data(folder / "tags appended", tokenizer, in_dictionary=False)],
        "numbered": [numbered_data(folder / "numbered", folder / "byte-level English"), "--tokenizer", tokenizer],
    }
    for name, arguments in others.items():
        words = ["--user-dir", plugin, "--num-workers", 0, "--seed", 7, "--mask-random", 0.2, "--insert", 0.1]
        command = cli("pretrain", *arguments, "--config", "mbart", "--dry-run", "--", *words).stdout
        jobs[name] = shlex.split(command)[1:]
    (folder / "jobs.json").write_text(json.dumps(jobs))
    fairseq("python", Path(__file__).with_name("fairseq_samples.py"), folder / "jobs.json", folder / "samples")
    return pickle.loads((folder / "samples").read_bytes()) | {"folder": folder}


@cache
def surfaces_of(out):
    tokenizer = load_tokenizer(out / "tokenizer")
    surfaces = tokenizer.token_bytes()
    return [surfaces[id] if id >= 0 else b"" for id in IdMapping(tokenizer.token_list).to_tokenizer]


def split_at(ids, separators):
    return [list(run) for between, run in groupby(ids, separators.__contains__) if not between]


def boundaries(document, surfaces):
    """The numbers of the tokens that start a word, and of those that start a sentence; the end counts as both."""
    token_at = {offset: at for at, offset in enumerate(accumulate((len(surfaces[id]) for id in document), initial=0))}
    text = b"".join(surfaces[id] for id in document).decode()
    offsets = list(accumulate((len(character.encode()) for character in text), initial=0))
    sentences = {0, len(text)} | {match.end() for match in SENTENCE_END.finditer(text)}
    words = sentences | {at for at, character in enumerate(text) if character == " " or is_cjk(character)}
    return [{token_at[offsets[at]] for at in places if offsets[at] in token_at} for places in (words, sentences)]


@cache
def is_cjk(character):
    return unicodedata.name(character, "").startswith(("CJK UNIFIED", "HIRAGANA LETTER", "KATAKANA LETTER"))


def document_pairs(source, target):
    """Fails unless both sides have the same separators."""
    assert (source[0], source[-1], source.count(2)) == (0, 2, target.count(2))
    return zip(split_at(source, {0, 2}), split_at(target, {0, 2}), strict=True)


@pytest.mark.parametrize("case", CASES)
def test_every_document_reaches_a_batch_whole(found, case):
    samples = found[f"{case}/recipe"]["samples"]
    sequences = read_sequences(found["folder"] / case / "data-bin/shard-00000/train")
    assert len(samples) >= 200
    assert max(map(len, sequences)) > 1015
    assert max(len(side) for sample in samples for side in sample) <= 1024
    assert [document for _, target in samples for document in split_at(target, {0, 2})] == sequences
    assert len(samples) < len(sequences) / 1.5


@pytest.mark.parametrize("case", CASES)
def test_about_27_percent_is_masked_in_spans_of_several_tokens(found, case):
    samples, mask = found[f"{case}/recipe"]["samples"], found[f"{case}/recipe"]["mask"]
    text = [sum(id not in (0, 2) for id in target) for _, target in samples]
    hidden = [len(target) - len(source) + source.count(mask) for source, target in samples]
    share = sum(hidden) / sum(text)
    print(f"{case}: {share:.1%} masked in {len(samples)} samples")
    assert 0.24 <= share <= 0.30
    assert all(0.1 < some / size < 0.6 for some, size in zip(hidden, text, strict=True) if size > 500)
    assert sum(hidden) / sum(source.count(mask) for source, _ in samples) > 2.5


@pytest.mark.parametrize("case", CASES)
def test_masks_stand_for_whole_words_of_their_own_document(found, case):
    surfaces, mask = surfaces_of(found["folder"] / case), found[f"{case}/masked"]["mask"]
    for sample in found[f"{case}/masked"]["samples"]:
        for source, target in document_pairs(*sample):
            words, _ = boundaries(target, surfaces)
            ends = {0}  # where in the target the source so far can have ended
            for masks, run in groupby(source, mask.__eq__):
                run = list(run)
                if masks:
                    first = min(ends & words)
                    ends = {at for at in words if at >= first}
                else:
                    ends = {at + len(run) for at in ends if target[at : at + len(run)] == run}
                assert ends & words
            assert len(target) in ends


def is_made_of(text, sentences):
    """White space may move between sentences, but not inside one."""
    if not sentences:
        return not text
    fitting = (one for one in set(sentences) if text.startswith(one))
    return any(is_made_of(text[len(one) :].lstrip(), without(sentences, one)) for one in fitting)


def without(items, item):
    return items[: items.index(item)] + items[items.index(item) + 1 :]


@pytest.mark.parametrize("case", CASES)
def test_whole_sentences_are_permuted_within_their_document(found, case):
    surfaces, changed = surfaces_of(found["folder"] / case), []
    for sample in found[f"{case}/permuted"]["samples"]:
        most = 0
        for source, target in document_pairs(*sample):
            edges = sorted(boundaries(target, surfaces)[1])
            pieces = [source, *(target[start:end] for start, end in pairwise(edges))]
            text, *sentences = (b"".join(surfaces[id] for id in piece).strip() for piece in pieces)
            assert is_made_of(text, sentences)
            most = max(most, len(sentences))
        changed += [sample[0] != sample[1]] * (most > 1)
    print(f"{case}: {sum(changed)} of {len(changed)} permuted")
    assert len(changed) > 180
    assert sum(changed) > 0.9 * len(changed)


def test_noise_is_repeatable_and_new_in_each_epoch_of_a_loader_with_workers(found):
    first, again = found["byte-level English/recipe"]["samples"], found["again"]
    assert again["samples"] == first
    assert all(one[0] != other[0] for one, other in zip(first, again["next epoch"], strict=True) if len(one[0]) > 99)
    assert again["next epoch"] == pairs_of(DenoisingDataset(found["folder"] / "byte-level English", epoch=2))


@pytest.mark.parametrize("case", CASES)
def test_the_public_dataset_has_the_same_samples(found, case):
    assert pairs_of(DenoisingDataset(found["folder"] / case, epoch=1)) == found[f"{case}/recipe"]["samples"]


@pytest.mark.parametrize("case", ["tagged", "tags appended", "numbered"])
def test_the_public_dataset_has_the_same_samples_with_tags_or_numbers(found, case):
    tokenizer = found["folder"] / "byte-level English/tokenizer"
    noise = {"mask": 0.35, "poisson_lambda": 3.5, "mask_random": 0.2, "insert": 0.1}  # the first two are mBART's
    dataset = DenoisingDataset(found["folder"] / case, epoch=1, seed=7, tokenizer=tokenizer, **noise)
    assert pairs_of(dataset) == found[case]["samples"]


def test_the_decoder_starts_from_the_tag(found):
    samples, inputs = found["tagged"]["samples"], found["tagged"]["decoder"]
    assert {target[-1] for _, target in samples} == {2000, 2001}
    assert list(inputs) == [[target[-1], *target[:-1]] for _, target in samples]
