"""The real bart-prep image: by itself, and under a real SLURM."""

import os
from pathlib import Path

import pytest
from support import BART_PREP, CORPUS_LINES, cli, contents, write_lines
from support.container_image import container_image  # noqa: F401
from support.slurm_cluster import SCRIPTS, call, ended, sbatch, slurm  # noqa: F401

import bart_prep

pytestmark = pytest.mark.slow

OPTIONS = ["--vocab-size", 500, "--num-shards", 3]


@pytest.fixture
def image(container_image):  # noqa: F811
    return container_image


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "Räksmörgås 語.txt", CORPUS_LINES[-600:])
    return tmp_path


@pytest.fixture
def cluster(slurm, image, tmp_path):  # noqa: F811
    """An environment in which only the image's bart-prep works in a job, and /tmp is seen only where it is bound."""
    broken = write_lines(
        tmp_path / "host/sitecustomize.py", ["import os", "if 'SLURM_JOB_ID' in os.environ: os._exit(9)"]
    )
    return slurm | {"PYTHONPATH": str(broken.parent), "APPTAINER_NO_MOUNT": "tmp"}


def inside(image, *command, options=(), env=os.environ, status=0):
    return call(env, "singularity", "exec", "--bind", Path.cwd(), *options, image, *command, status=status)


def results(folder):
    return {name: content for name, content in contents(folder).items() if not name.startswith("logs/")}


@pytest.mark.parametrize("backend", ["builtin", "sentencepiece"])
def test_run_gives_the_hosts_bytes_offline_in_the_c_locale_and_despite_the_hosts_modules(image, here, backend):
    version = inside(image, "python", "-c", "import sys; print(*sys.version_info[:2], sep='.')").stdout.strip()
    for folder in (here, here / "path", here / f"home/.local/lib/python{version}/site-packages"):
        for module in ("numpy", "click", "sitecustomize", "usercustomize"):
            write_lines(folder / f"{module}.py", ["import os", "os._exit(99)"])
    env = os.environ | {"LC_ALL": "C", "PYTHONPATH": str(here / "path"), "PYTHONHOME": str(here / "path")}
    options = ["--home", here / "home", "--pwd", here, "--net", "--network", "none"]
    arguments = ["run", "Räksmörgås 語.txt", *OPTIONS, "--backend", backend]
    inside(image, "bart-prep", *arguments, "-o", "made", options=options, env=env)
    cli(*arguments, "-o", "local")
    assert results(here / "made") == results(here / "local")
    decoded = inside(image, "bart-prep", "decode", "made", options=options, env=env).stdout
    assert decoded == cli("decode", "local").stdout and "図書館" in decoded
    inside(image, "python", "-P", "-c", "import numpy", options=options, env=env)


def test_the_image_is_read_only_and_has_no_compiler(image, here):
    assert "Read-only file system" in inside(image, "touch", "/opt/bart-prep/file", status=1).stderr
    inside(image, "sh", "-c", "! command -v g++")


def test_the_image_runs_explains_and_tests_itself(image, here):
    assert bart_prep.__version__ in call(os.environ, "singularity", "run", image, "--version").stdout
    assert "bart-prep run" in call(os.environ, "singularity", "run-help", image).stdout
    assert "1 shard, checked" in call(os.environ, "singularity", "test", image).stdout


def test_an_array_encodes_through_the_image(cluster, image, here, bpe, tmp_path_factory):
    shards, made = tmp_path_factory.mktemp("in") / "my shards", tmp_path_factory.mktemp("out") / "it's, $made"
    cli("shard", "Räksmörgås 語.txt", "-o", shards, "--num-shards", 3)
    arguments = ["--array=0-1", SCRIPTS / "encode.sh", shards, "--tokenizer", bpe, "-o", made]
    job = sbatch(cluster | {"BART_PREP_CONTAINER": str(image)}, *arguments, cwd=here)
    states, logs = ended(cluster, job), [path.read_text() for path in sorted(here.glob("slurm-*.out"))]
    assert states == ["COMPLETED", "COMPLETED"], logs
    assert "Task 0 of 2: shard-00000, shard-00002\n" in logs[0] and "Task 1 of 2: shard-00001\n" in logs[1]
    cli("encode", shards, "--tokenizer", bpe, "-o", "local")
    assert contents(made) == contents(here / "local")
    assert ended(cluster, sbatch(cluster, *arguments, cwd=here)) == ["FAILED", "FAILED"]  # so it was the image


def test_run_on_slurm_goes_through_the_image(cluster, image, here, tmp_path_factory):
    corpus = (here / "Räksmörgås 語.txt").rename(tmp_path_factory.mktemp("in") / "corpus.txt")
    made = tmp_path_factory.mktemp("out") / "it's, $OUT"
    on_slurm = ["--slurm", "--wait", "--container", image, "--slurm-cpus", 1, "--slurm-tasks", 2]
    call(cluster, *BART_PREP, "run", corpus, "-o", made, *OPTIONS, *on_slurm)
    cli("run", corpus, "-o", "local", *OPTIONS)
    assert results(made) == results(here / "local")
    assert "up to date" in call(cluster, *BART_PREP, "run", corpus, "-o", made, *OPTIONS).stderr
