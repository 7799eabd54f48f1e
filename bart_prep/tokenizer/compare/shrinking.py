"""A BPE at a smaller size. Training is greedy, so leaving out the last merges gives what stopping earlier would."""

from bart_prep.tokenizer.kinds.byte_level import ByteLevelTokenizer
from bart_prep.tokenizer.kinds.hugging_face import HuggingFaceTokenizer
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.kinds.tokenizer_json import added_tokens, merges_with_results


def size_of(tokenizer: Tokenizer) -> int:
    return sum(token is not None for token in tokenizer.token_list.tokens)


def learned_tokens(tokenizer: Tokenizer) -> list[str]:
    """The tokens that merges made, the earliest first. A model that is no BPE has none."""
    if isinstance(tokenizer, SentencePieceTokenizer):
        model = tokenizer.model
        if model.trainer_spec.model_type != model.trainer_spec.BPE:
            return []
        merged = [piece for piece in model.pieces if piece.type == piece.NORMAL and len(piece.piece) > 1]
        return [piece.piece for piece in sorted(merged, key=lambda piece: -piece.score)]
    if isinstance(tokenizer, ByteLevelTokenizer | HuggingFaceTokenizer) and "merges" in tokenizer.spec["model"]:
        added = {token.content for token in added_tokens(tokenizer.spec)}
        made = dict.fromkeys(token for _, token in merges_with_results(tokenizer.spec["model"]))
        return [token for token in made if token not in added]
    return []


def shrunk(tokenizer: Tokenizer, size: int) -> Tokenizer:
    """The BPE with `size` tokens: fewer than it has, and no fewer than it has without `learned_tokens`."""
    dropped = set(learned_tokens(tokenizer)[size - size_of(tokenizer) :])
    if isinstance(tokenizer, SentencePieceTokenizer):
        smaller = type(tokenizer.model)()
        smaller.CopyFrom(tokenizer.model)
        smaller.ClearField("pieces")
        smaller.pieces.extend(piece for piece in tokenizer.model.pieces if piece.piece not in dropped)
        return SentencePieceTokenizer(smaller.SerializeToString(), tokenizer.path, tokenizer.digest)
    assert isinstance(tokenizer, ByteLevelTokenizer | HuggingFaceTokenizer)
    model = tokenizer.spec["model"]
    vocab = {token: id for token, id in model["vocab"].items() if token not in dropped}
    merges = [merge for merge, result in merges_with_results(model) if dropped.isdisjoint((*merge, result))]
    spec = tokenizer.spec | {"model": model | {"vocab": vocab, "merges": merges}}
    if isinstance(tokenizer, ByteLevelTokenizer):
        return ByteLevelTokenizer(spec, tokenizer.path, tokenizer.digest)
    return HuggingFaceTokenizer(spec, tokenizer.path, tokenizer.digest, "its full size needs that")
