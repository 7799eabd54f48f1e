import json

import xxhash

from bart_prep.base.manifest import FileRecord, Manifest, read_manifest


def test_a_manifest_of_many_files_comes_back_whole(tmp_path):
    files = [FileRecord(f'{number}"\n\udcff', number, number, f"{number:08x}") for number in range(700)]
    manifest = Manifest(settings={"inputs": [1]}, inputs=files[:400], outputs=files[400:], counts={})
    (tmp_path / "m.json").write_bytes(manifest.to_bytes())
    found = read_manifest(tmp_path / "m.json")
    assert found == manifest
    assert [*found.inputs, *found.outputs] == files


def test_a_checksum_of_format_1_holds_in_a_later_manifest(tmp_path):
    """A tokenizer that is trained from old word counts takes over their records of the corpus."""
    (tmp_path / "corpus.txt").write_bytes(b"text\n")
    record = {"path": "corpus.txt", "size": 5, "mtime_ns": 0, "checksum": xxhash.xxh3_64_hexdigest(b"text\n")}
    fields = {"format": "bart-prep manifest", "version": 2, "settings": {}, "outputs": [], "counts": {}}
    (tmp_path / "m.json").write_text(json.dumps(fields | {"inputs": [record]}))
    [found] = read_manifest(tmp_path / "m.json").inputs
    assert found.read_verified(tmp_path) == b"text\n"
    (tmp_path / "corpus.txt").write_bytes(b"test\n")
    assert not found.matches(tmp_path / "corpus.txt", tmp_path)
