"""Asks transformers for the tokenizer.json of a model that has none, such as mBART-50, IndicBART or Chinese BART.

The ids of such a model depend on the code of its tokenizer's class, so only AutoTokenizer knows them. Importing it
takes seconds, so the answer is stored with each copy of the tokenizer: see `loading.copy_contents`.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bart_prep.base.errors import DataError
from bart_prep.tokenizer.auto_tokenizer import TokenizerConfig
from bart_prep.tokenizer.published_pieces import albert_options
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.tokenizer_json import Spec, parse_json
from bart_prep.tokenizer.vocab_files import read_tokens


def convert_with_transformers(main: Path, files: Mapping[str, Path], declared: TokenizerConfig) -> Spec | None:
    """Returns the tokenizer.json that AutoTokenizer makes of the files, or None if their class makes none of them.

    AutoTokenizer is shown a folder with only these files. So a copy of the tokenizer gets the same answer as the
    original, and any code that came with the model is out of its reach.
    """
    # transformers takes some damaged files, such as an empty one, without an error. Our own readers refuse them.
    if main.suffix == ".model":
        SentencePieceTokenizer(main.read_bytes(), main, digest="")
    else:
        read_tokens(main, declared)
    try:
        from transformers import AutoTokenizer
    except ImportError:
        raise DataError(
            f"The model in {main.parent} has no tokenizer.json. Reading its {main.name} needs transformers, from "
            "bart-prep[export]: pip install transformers"
        ) from None
    options = albert_options(declared) if declared.family == "Albert" else {}
    with TemporaryDirectory() as folder:
        for name, path in files.items():
            shutil.copyfile(path, Path(folder, name))
        try:
            tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, **options)
        except Exception as error:  # each file format fails in a way of its own
            cause = str(error).replace(folder, str(main.parent)).strip().partition("\n")[0].rstrip(".: ")
            raise DataError(
                f"The model in {main.parent} cuts text with {declared.family}Tokenizer, which transformers cannot load "
                f"from {main.name}: {cause}. docs/models.md lists the models that work."
            ) from None
    # A class that does not find its files makes up an empty vocabulary, without an error.
    if not tokenizer.is_fast or main.name != tokenizer.vocab_files_names.get("vocab_file"):
        return None
    spec = parse_json(tokenizer.backend_tokenizer.to_str().encode(), main)
    # transformers forgets that a token is special if added_tokens.json also lists it. Text could then spell it.
    special = declared.special_tokens()
    for token in spec["added_tokens"]:
        if token["content"] in special:
            token.update(special=True, normalized=False)
    return spec
