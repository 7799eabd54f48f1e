"""The protobuf messages of a SentencePiece `.model`. Import this module only where such a model is at hand.

The library has the same classes, but as generated code, which refuses any protobuf older than the one that generated
it. These are built from `piece_schema.txt`, so they work with the protobuf that other packages have chosen.
"""

from pathlib import Path
from typing import Any

from bart_prep.base.errors import DataError

try:
    from google.protobuf import descriptor_pb2, message_factory, text_format
    from google.protobuf.message import DecodeError as DecodeError
except ImportError:
    raise DataError("A SentencePiece model needs protobuf. Run: pip install 'protobuf>=4.25'") from None

_SCHEMA = text_format.Parse(Path(__file__).with_suffix(".txt").read_bytes(), descriptor_pb2.FileDescriptorProto())
_MESSAGES: dict[str, Any] = message_factory.GetMessages([_SCHEMA])
ModelProto = _MESSAGES["sentencepiece.ModelProto"]
NormalizerSpec = _MESSAGES["sentencepiece.NormalizerSpec"]
