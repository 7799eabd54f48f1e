"""Each finding of `check`, by damaging good data."""

import json
import random
import shlex
import shutil
import subprocess

import msgspec
import numpy as np
import pytest
from support import BART_PREP, cli, mutated, read_sequences, write_lines

import bart_prep
from bart_prep import BartPrepError, CheckSettings
from bart_prep.base.workers import Workers
from bart_prep.data.check import report_on_scans
from bart_prep.data.folder_scan import FolderScan, scan_folder


@pytest.fixture(scope="module")
def good(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    cli("run", corpus, "-o", folder, "-v", 500, "--num-shards", 3)
    return folder


@pytest.fixture
def ours(good, tmp_path):
    return shutil.copytree(good, tmp_path / "out") / "data-bin"


@pytest.fixture
def data(ours):
    """Folders with no manifests, as fairseq-preprocess leaves them."""
    for path in ours.rglob("manifest-*"):
        path.unlink()
    return ours


def write_dataset(prefix, sequences):
    sizes = np.array([len(sequence) for sequence in sequences], np.int32)
    header = b"MMIDIDX\0\0" + (1).to_bytes(8, "little") + b"\x08" + len(sizes).to_bytes(8, "little")
    prefix.with_name(f"{prefix.name}.idx").write_bytes(
        header + sizes.tobytes() + (2 * (sizes.cumsum() - sizes)).tobytes()
    )
    np.array([id for sequence in sequences for id in sequence], np.uint16).tofile(f"{prefix}.bin")


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def errors(*arguments):
    return cli("check", *arguments, status=1).stderr


def test_good_data_passes_with_its_figures(good):
    lengths = sorted(len(one) for path in good.glob("data-bin/*") for one in read_sequences(path / "train"))
    report = json.loads(cli("check", good, "--json", "--tokenizer", good / "tokenizer").stdout)
    assert (report["ok"], report["errors"], report["warnings"], len(report["folders"])) == (True, [], [], 3)
    percentiles = {f"p{share}": int(np.percentile(lengths, share, method="inverted_cdf")) for share in (50, 90, 99)}
    expected = {"sequences": len(lengths), "tokens": sum(lengths), "unknown_tokens": 0}
    assert report["splits"]["train"] == expected | {"lengths": percentiles | {"max": lengths[-1]}}
    assert f"train: {len(lengths):,} sequences, {sum(lengths):,} tokens" in cli("check", good, "--quick").stdout


@pytest.mark.parametrize(
    ("sequence", "finding"),
    [
        ([7, 500, 2], "an id is outside the dictionary of 500"),
        ([7, 0, 2], "<s> (id 0) is inside"),
        ([1, 7, 2], "<pad> (id 1) is inside"),
        ([7, 8], "it does not end with </s>"),
        ([], "it does not end with </s>"),
        ([7] * 1022 + [2], "it is longer than 1,021 tokens"),
    ],
)
def test_a_bad_sequence_is_named(data, sequence, finding):
    write_dataset(data / "shard-00001/train", [[7] * 1021 + [2], [2], sequence, [7, 2, 7, 2]])
    assert f"shard-00001/train.bin: sequence 2: {finding}" in errors(data)


def test_limits_can_be_raised(data):
    write_dataset(data / "shard-00001/train", [[7, 2], [7] * 1482 + [3] * 20 + [2]])
    assert "1.33% of the tokens are unknown (<unk>), first in sequence 1" in errors(data, "--max-length", 1502)
    cli("check", data, "--max-length", 1502, "--max-unk-rate", 0.02)


@pytest.mark.parametrize(
    ("name", "change", "finding"),
    [
        ("train.bin", lambda content: content[:-2], "train.bin is truncated"),
        ("train.bin", lambda content: content + b"\2\0", "does not belong with its .idx"),
        ("train.idx", lambda content: content[:-1], "train.idx is truncated"),
        ("train.idx", lambda content: b"", "train.idx is truncated"),
        ("valid.idx", lambda content: b"X" + content[1:], "not an index"),
        ("dict.txt", lambda content: b"new 1\n" + content, "dict.txt differs from"),
        ("dict.txt", lambda content: content + b"<s> 1\n", "dict.txt:497: fairseq adds <s> itself"),
        ("dict.txt", lambda content: content + b"! 1\n", "dict.txt:497: '!' is on line 2 too"),
        ("dict.txt", lambda content: b"a\t-1.5\n" + content, "dict.txt:1: expected a symbol"),
    ],
)
def test_damaged_files_fail_even_a_quick_check(data, name, change, finding):
    edit(data / "shard-00002" / name, change)
    assert finding in errors(data, "--quick")


def test_an_index_whose_lengths_and_offsets_disagree(data):
    edit(data / "shard-00000/train.idx", lambda content: content[:30] + b"\1\0\0\0" + content[34:])
    assert "train.idx: sequence 2: its length or offset" in errors(data)


@pytest.mark.parametrize("name", ["train.idx", "train.bin", "dict.txt"])
def test_a_missing_file(data, name):
    (data / "shard-00001" / name).unlink()
    assert f"shard-00001/{name}" in errors(data)


def test_an_empty_dataset(data):
    write_dataset(data / "shard-00001/train", [])
    assert "shard-00001/train.bin is empty" in errors(data)


def test_a_changed_id_shows_in_the_checksum(ours):
    edit(ours / "shard-00001/train.bin", lambda content: bytes([content[0] ^ 64]) + content[1:])
    assert "shard-00001/train.bin: its checksum differs" in errors(ours)


def test_another_tokenizer(data, spm, tmp_path):
    larger = tmp_path / "larger"
    cli("train-tokenizer", data.parent / "shards/shard-*", "-o", larger, "-v", 2000)
    assert "differs from the dictionary of" in errors(data, "--tokenizer", spm)
    assert "has only the first 500 of the 2,000 symbols" in cli("check", data, "--tokenizer", larger).stderr


def test_a_first_folder_without_valid(data, corpus, tmp_path):
    for path in data.glob("shard-00000/valid.*"):
        path.unlink()
    assert "shard-00000 has no valid split" in errors(data)
    cli("run", corpus, "-o", tmp_path / "none", "-v", 300, "--valid-docs", 0)
    assert "Warning" in cli("check", tmp_path / "none").stderr


@pytest.mark.parametrize("number", range(3))
def test_a_missing_shard(ours, number):
    shutil.rmtree(ours / f"shard-0000{number}")
    assert f"shard-0000{number} is missing" in errors(ours)


def test_shards_of_two_shuffles(corpus, ours):
    shards = ours.parent / "shards"
    cli("shard", corpus, "-o", shards, "--num-shards", 3, "--seed", 1)
    cli("check", ours)
    cli("encode", shards, "--tokenizer", ours.parent, "-o", ours, "--task-index", 0, "--task-count", 3)
    assert "shard-00001 was encoded from an earlier layout" in errors(ours)


def test_a_gap_among_folders_of_another_origin(data):
    (data / "shard-00002").rename(data / "shard-00003")
    assert "shard-00002 is missing" in errors(data)


def test_unequal_sides_of_a_language_pair(tmp_path):
    for language, count in (("en", 3), ("de", 2)):
        write_lines(tmp_path / f"dict.{language}.txt", [f"{language} 1"])
        for split in ("train", "valid"):
            write_dataset(tmp_path / f"{split}.en-de.{language}", [[4, 2]] * (count if split == "train" else 1))
    found = errors(tmp_path)
    assert found.count("Error") == 1
    assert "train.en-de.de.bin has 2 sequences" in found


def test_a_folder_with_no_data(tmp_path):
    assert "holds no fairseq data" in errors(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["train.idx", "train.bin", "dict.txt", "manifest-data.json"])
def test_fuzzed_data_gives_only_clean_errors(tmp_path, name):
    corpus = write_lines(tmp_path / "a.txt", ["one", "two words", "three"])
    bart_prep.run(corpus, tmp_path / "out")
    path, generator, failed = tmp_path / "out/data-bin/shard-00000" / name, random.Random(0), 0
    original = path.read_bytes()
    for _ in range(200):
        path.write_bytes(mutated(original, generator))
        try:
            failed += not bart_prep.check(tmp_path / "out", threads=1).ok
            list(bart_prep.decode(tmp_path / "out"))
        except BartPrepError:
            pass
    assert failed > 100


@pytest.fixture
def languages(bpe, tmp_path):
    """Two shards of two languages, laid out by hand as multilingual_denoising reads them."""
    for shard in ("shard-00000", "shard-00001"):
        cli("make-dict", bpe, "-o", tmp_path / shard / "dict.txt", "--languages", "sv,en")
        for id, language in ((40, "en"), (41, "sv")):
            (tmp_path / shard / language).mkdir()
            write_dataset(tmp_path / shard / language / "train", [[id, 2], [id, id, 2]])
            write_dataset(tmp_path / shard / language / "valid", [[id, id, id, 2]])
    return tmp_path


def test_many_languages_are_checked_and_decoded(languages, bpe):
    report = json.loads(cli("check", languages, "--json", "--tokenizer", bpe).stdout)
    assert (report["warnings"], len(report["folders"])) == ([], 2)
    tokens = {name: split["tokens"] for name, split in report["splits"].items()}
    assert tokens == {"en/train": 6, "en/valid": 3, "sv/train": 6, "sv/valid": 3}
    valid = cli("decode", languages, "--tokenizer", bpe, "--split", "valid", "--json").stdout.splitlines()
    assert list(map(json.loads, valid)) == [{"language": "en", "text": "DDD"}, {"language": "sv", "text": "EEE"}]
    assert cli("decode", languages, "--tokenizer", bpe, "--split", "sv/train").stdout.split() == ["E", "EE"] * 2


@pytest.mark.parametrize(
    ("removed", "finding"),
    [
        ("shard-00001/sv/*", "shard-00001/sv/train.bin is missing, and fairseq needs every language in every folder"),
        ("shard-00000/en/*", "shard-00000/en/train.bin is missing"),
        ("shard-00000/sv/valid.*", "shard-00000/sv/valid.bin is missing"),
        ("shard-00001/dict.txt", "shard-00001"),
    ],
)
def test_every_language_must_be_everywhere(languages, removed, finding):
    for path in languages.glob(removed):
        path.unlink()
    assert finding in errors(languages, "--quick")


def test_a_languages_own_dictionary_must_be_the_shards(languages, bpe):
    cli("make-dict", bpe, "-o", languages / "shard-00001/sv/dict.txt", "--languages", "en,sv")
    assert "sv/dict.txt differs from" in errors(languages)


def test_mbarts_dictionary_must_not_end_with_mask(hub, tmp_path):
    model = hub("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    assert "For mBART, name a language" in cli("make-dict", model, "-o", tmp_path / "dict.txt").stderr
    (tmp_path / "en_XX").mkdir()
    for split in ("train", "valid"):
        write_dataset(tmp_path / "en_XX" / split, [[7, 2]])
    assert "would put every tag one id too high" in errors(tmp_path)


def test_saved_scans_give_the_same_report(ours):
    edit(ours / "shard-00001/train.bin", lambda content: b"\0\0" + content[2:])
    folders = sorted(ours.iterdir())
    with Workers(1) as workers:
        saved = [
            msgspec.json.encode(scan_folder(one, CheckSettings(), workers, lambda amount: None)) for one in folders
        ]
    report = report_on_scans(folders, [msgspec.json.decode(one, type=FolderScan) for one in saved])
    assert report == bart_prep.check(ours) and len(report.errors) == 2


@pytest.mark.parametrize("redirection", ["2>/dev/null | true", "2>&1 | true", ">&-"])
def test_a_failed_check_fails_whoever_reads_it(data, redirection):
    (data / "shard-00001/train.idx").unlink()
    line = f"{shlex.join([*BART_PREP, 'check', str(data)])} {redirection}; exit ${{PIPESTATUS[0]}}"
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    assert done.returncode in (1, 141) and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "counts", ["[" * 200_000, "{}", '{"tokenizer_path": 5, "train": []}', '{"tokenizer_path": "\\u0000"}'], ids=range(4)
)
def test_a_damaged_manifest_gives_no_traceback(ours, counts):
    path = ours / "shard-00000/manifest-data.json"
    path.write_text(path.read_text().partition('"counts"')[0] + f'"counts": {counts}}}')
    cli("check", ours, status=counts.startswith("["))
    assert cli("decode", ours, "--limit", 1).stdout
