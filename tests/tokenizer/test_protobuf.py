"""Only SentencePiece models need protobuf, and they do not need the library's generated code, which pins a version."""

import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from sentencepiece import sentencepiece_model_pb2
from support import CORPUS_LINES, cli, write_lines
from support.exporting import needing
from support.published import LAYOUTS

from bart_prep.tokenizer.piece_schema import ModelProto
from bart_prep.tokenizer.sentence_piece import ModelType, PieceType

GENERATED_CODE = "sentencepiece.sentencepiece_model_pb2"


def run_without(module, *arguments):
    """Runs bart-prep in a process that cannot import the module."""
    program = f"import sys; sys.modules[{module!r}] = None; from bart_prep.cli import main; main()"
    return subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)


def fields_of(messages):
    """All that decides how each field is read and written, by the names of its message and of itself."""
    found = {}
    for message in messages:
        found |= fields_of(message.nested_type)
        for field in message.field:
            details = field.number, field.label, field.type, field.type_name, field.default_value
            found[message.name, field.name] = details
    return found


def test_the_schema_is_the_librarys():
    ours, theirs = (
        fields_of(FileDescriptorProto.FromString(model.DESCRIPTOR.file.serialized_pb).message_type)
        for model in (ModelProto, sentencepiece_model_pb2.ModelProto)
    )
    assert ours == theirs and ("SentencePiece", "score") in ours
    for constants, enum in (
        (PieceType, sentencepiece_model_pb2.ModelProto.SentencePiece.Type),
        (ModelType, sentencepiece_model_pb2.TrainerSpec.ModelType),
    ):
        assert {name: value for name, value in vars(constants).items() if name.isupper()} == dict(enum.items())


@pytest.mark.slow
def test_no_module_but_those_of_sentencepieces_trainers_imports_protobuf():
    needing("transformers")
    needing("torch")
    program = """
import importlib, pathlib, sys, bart_prep
sys.modules["bart_prep.tokenizer.piece_schema"] = sys.modules["sentencepiece.sentencepiece_model_pb2"] = None
package = pathlib.Path(bart_prep.__file__).parent
for path in sorted(package.glob("*/[a-z]*.py")):
    try:
        importlib.import_module(f"bart_prep.{path.parent.name}.{path.stem}")
    except ImportError:
        print(path.stem)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["piece_schema", "sentencepiece_trainer", "unigram_trainer"]


@pytest.mark.slow
def test_without_protobuf_a_bpe_works_and_sentencepiece_says_what_to_install(corpus, bpe, spm, tmp_path):
    for arguments in (
        ["run", corpus, "-v", 300, "-o", tmp_path / "out"],
        ["compare", bpe, tmp_path / "out", "--text", corpus],
        ["trim", bpe, corpus, "-v", 1000, "-o", tmp_path / "trimmed"],
    ):
        done = run_without("google.protobuf", *arguments)
        assert done.returncode == 0, done.stderr
    for flags in (["--tokenizer", spm], ["--model-type", "unigram"], ["--backend", "sentencepiece"]):
        done = run_without("google.protobuf", "run", corpus, *flags, "-o", tmp_path / flags[0])
        assert done.returncode == 1 and "pip install 'protobuf>=" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("flags", [["--model-type", "unigram"], ["--backend", "sentencepiece"]], ids=" ".join)
def test_sentencepiece_models_need_no_generated_code(flags, tmp_path):
    text = write_lines(tmp_path / "text.txt", CORPUS_LINES[:300])
    done = run_without(GENERATED_CODE, "run", text, "-v", 600, *flags, "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    [model] = (tmp_path / "out/tokenizer").glob("*.model")
    assert sentencepiece_model_pb2.ModelProto.FromString(model.read_bytes()).SerializeToString() == model.read_bytes()


@pytest.mark.slow
def test_a_model_that_transformers_must_convert_asks_for_a_newer_protobuf(tmp_path, monkeypatch):
    model = LAYOUTS["mBART-50"].build(tmp_path / "model")
    monkeypatch.setitem(sys.modules, GENERATED_CODE, None)
    error = cli("make-dict", model, "-o", tmp_path / "dict.txt", status=1).stderr
    assert "pip install transformers 'protobuf>=7.36.1'" in error
