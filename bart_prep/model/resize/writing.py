"""Where a resized model goes. Extending and trimming both write through this."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bart_prep.base.output import Draft, Output


def kept_tokenizer(save_dir: Path) -> Output:
    """Under a manifest of its own, so that it never replaces a tokenizer that another command wrote there."""
    return Output.in_folder(save_dir / "tokenizer", "resized-tokenizer")


def keep_tokenizer(save_dir: Path, files: Mapping[str, bytes], inputs: Sequence[Path]) -> None:
    """Puts the tokenizer where a folder of checkpoints keeps its own."""
    with kept_tokenizer(save_dir).writing(inputs) as draft:
        for name, content in files.items():
            draft.write(name, content)
        draft.commit({}, [], {})


@contextmanager
def pretrained_in(draft: Draft, folder: Path, model: Any, files: Mapping[str, bytes]) -> Iterator[None]:
    """Adds a transformers model and its tokenizer's files to the draft of `folder`. Commit it inside."""
    from bart_prep.model.checkpoints.pretrained import quietly

    scratch = folder / ".bart-prep-model.tmp"  # one name, so that a killed run's files are cleared away
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with quietly():
            model.save_pretrained(scratch)
        for name, content in files.items():
            (scratch / name).write_bytes(content)
        for path in sorted(scratch.iterdir()):
            shutil.copymode(scratch / "config.json", path)  # safetensors lets only the owner read
            draft.adopt(path.name, path)
        yield
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
