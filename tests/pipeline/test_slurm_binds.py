"""Folders with awkward names, as the real Singularity binds them."""

import os

import pytest
from support import CORPUS_LINES, cli, contents, write_lines
from support.container_image import container_image  # noqa: F401
from support.slurm_cluster import SCRIPTS, call

from bart_prep.base.programs import in_container

pytestmark = pytest.mark.slow

NAMES = ["a,b:c,d", 'it\'s "$(touch x)" `y`', 'a, "$(touch x)" b']


@pytest.fixture
def env(container_image):  # noqa: F811
    """Singularity binds /tmp of its own accord, which would hide a folder that we failed to bind."""
    return os.environ | {"APPTAINER_NO_MOUNT": "tmp,cwd", "BART_PREP_CONTAINER": str(container_image)}


@pytest.mark.parametrize("name", NAMES)
def test_a_command_sees_a_file_through_a_link(container_image, env, tmp_path, monkeypatch, name):  # noqa: F811
    here = tmp_path / f"here {name}"
    here.mkdir()
    monkeypatch.chdir(here)
    (here / "link").symlink_to(write_lines(tmp_path / name / "file", ["seen"]))
    assert call(env, *in_container(container_image, [here / "link"]), "cat", "link").stdout == "seen\n"
    assert os.listdir(here) == ["link"]


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_script_binds_every_path_among_its_arguments(env, tmp_path, monkeypatch, name):
    here, text, valid, out = (tmp_path / f"{role} {name}" for role in ("here", "text", "valid", "out"))
    here.mkdir()
    out.mkdir()
    (here / "link").symlink_to(write_lines(text / "1.txt", CORPUS_LINES[:200]).parent)
    own = f"--valid={write_lines(valid / 'own.txt', CORPUS_LINES[200:210])}"
    call(env, SCRIPTS / "shard.sh", "link/*.txt", own, f"-o{out}/new/shards", cwd=here)
    monkeypatch.chdir(here)  # the examples of dropped documents name their files
    cli("shard", "link/*.txt", own, "-o", tmp_path / "local")
    assert contents(out / "new/shards") == contents(tmp_path / "local")
    assert os.listdir(here) == ["link"]
