from bart_prep.base.manifest import FileRecord, Manifest, read_manifest


def test_a_manifest_of_many_files_comes_back_whole(tmp_path):
    files = [FileRecord(f'{number}"\n\udcff', number, number, f"{number:08x}") for number in range(700)]
    manifest = Manifest(settings={"inputs": [1]}, inputs=files[:400], outputs=files[400:], counts={})
    (tmp_path / "m.json").write_bytes(manifest.to_bytes())
    found = read_manifest(tmp_path / "m.json")
    assert found == manifest
    assert [*found.inputs, *found.outputs] == files
