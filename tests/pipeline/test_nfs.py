"""Jobs on a node whose NFS client has cached that a file is missing, after another node has written it."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import CORPUS_LINES, cli, contents, write_lines

from bart_prep.base.manifest import Manifest, read_manifest


@contextmanager
def nfs_client_denying(*paths):
    """Within the context, each path seems to be missing until the folder that it is in has been opened."""
    denied = set(paths)

    def through_the_client(call, opens):
        def look_up(name=".", *arguments, **keywords):
            if not isinstance(name, int):
                path = Path(os.path.abspath(name))
                if any(map(path.is_relative_to, list(denied))):
                    raise FileNotFoundError(2, "No such file or directory", name)
                denied.difference_update([child for child in list(denied) if opens and child.parent == path])
            return call(name, *arguments, **keywords)

        return look_up

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [(os, "stat"), (os, "open"), (os, "scandir"), (os, "listdir"), (Path, "open")]:
            patch.setattr(owner, name, through_the_client(getattr(owner, name), opens=name != "stat"))
        yield


@pytest.mark.parametrize("missing", ["out/shards/m.json", "out/shards", "out"])
def test_a_manifest_is_found_though_it_or_its_folder_was_missing(tmp_path, missing):
    manifest = Manifest(settings={}, inputs=[], outputs=[], counts={})
    path = tmp_path / "out/shards/m.json"
    path.parent.mkdir(parents=True)
    path.write_bytes(manifest.to_bytes())
    with nfs_client_denying(tmp_path / missing):
        assert read_manifest(path) == manifest


def test_the_last_job_succeeds_whichever_file_its_node_has_found_missing(tmp_path):
    done = tmp_path / "done"
    cli("run", write_lines(tmp_path / "corpus.txt", CORPUS_LINES[:200]), "-o", done, "-v", 300, "--num-shards", 2)
    for number, path in enumerate(sorted(done.rglob("*"))):
        out = shutil.copytree(done, tmp_path / f"out{number}")
        with nfs_client_denying(out / path.relative_to(done)):
            cli("run", "--finish", "-o", out)
        assert contents(out) == contents(done), path
