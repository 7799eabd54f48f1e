"""A fairseq model as Hugging Face's BART: its config, and its weights under their names there."""

from typing import Any

import torch
from transformers import BartConfig, BartForConditionalGeneration

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.formats.dictionary import BOS, EOS, PAD, UNK
from bart_prep.model.checkpoints.reading import EMBEDDINGS, Checkpoint

_SIDES = ("encoder", "decoder")
_POSITION_OFFSET = 2  # both libraries put the first position in row 2
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_accurate": "gelu_new",
    "gelu_fast": "gelu_new",
    "relu": "relu",
    "relu_squared": "relu2",
    "tanh": "tanh",
    "linear": "linear",
}
# Some of these change what is computed and leave no trace among the weights.
_UNSUPPORTED = (
    "encoder_normalize_before",
    "decoder_normalize_before",
    "cross_self_attention",
    "no_cross_attention",
    "no_token_positional_embeddings",
    "adaptive_input",
    "adaptive_softmax_cutoff",
    "encoder_xformers_att_config",
    "decoder_xformers_att_config",
)
_NEEDED = ("encoder_learned_pos", "decoder_learned_pos", "layernorm_embedding", "share_all_embeddings")


def config_of(checkpoint: Checkpoint, vocab_size: int) -> Any:
    """Nothing that shapes the model is left to BartConfig's defaults: with its 16 heads, any weights would load."""
    options = checkpoint.options
    for name in _UNSUPPORTED:
        if options.get(name):
            raise _refusal(checkpoint, f"it was trained with {_flag(name)}")
    for name in _NEEDED:
        if not options.get(name):
            raise _refusal(checkpoint, f"it was trained without {_flag(name)}")
    activation = str(options.get("activation_fn"))
    if activation not in _ACTIVATIONS:
        raise _refusal(checkpoint, f"its activation function is {activation}")
    width = _size(checkpoint, "encoder_embed_dim")
    sizes: dict[str, Any] = {}
    for side in _SIDES:
        sizes[f"{side}_layers"] = _size(checkpoint, f"{side}_layers")
        sizes[f"{side}_ffn_dim"] = _size(checkpoint, f"{side}_ffn_embed_dim")
        sizes[f"{side}_attention_heads"] = heads = _size(checkpoint, f"{side}_attention_heads")
        sizes[f"{side}_layerdrop"] = float(options.get(f"{side}_layerdrop") or 0)
        if width % heads:
            raise _refusal(checkpoint, f"{heads} heads do not divide its width of {width}")
    return BartConfig(
        **sizes,
        architectures=[BartForConditionalGeneration.__name__],
        vocab_size=vocab_size,
        d_model=width,
        max_position_embeddings=max(positions_of(checkpoint)),
        activation_function=_ACTIVATIONS[activation],
        scale_embedding=not options.get("no_scale_embedding"),
        dropout=float(options.get("dropout") or 0),
        attention_dropout=float(options.get("attention_dropout") or 0),
        activation_dropout=float(options.get("activation_dropout") or options.get("relu_dropout") or 0),
        bos_token_id=BOS,
        pad_token_id=PAD,
        eos_token_id=EOS,
        decoder_start_token_id=EOS,
        dtype="float32",
    )


def positions_of(checkpoint: Checkpoint) -> list[int]:
    """The most tokens that the encoder and the decoder take."""
    tables = [checkpoint.weights.get(f"{side}.embed_positions.weight") for side in _SIDES]
    if any(table is None or table.ndim != 2 for table in tables):
        raise _refusal(checkpoint, "it has no learned positions")
    return [len(table) - _POSITION_OFFSET for table in tables if table is not None]


def weights_of(checkpoint: Checkpoint, config: Any) -> dict[str, torch.Tensor]:
    """Every weight finds a place of its shape, and every place a weight. Tokens without a row get <unk>'s."""
    found = {name: weight for name, weight in checkpoint.weights.items() if not name.endswith(".version")}
    shared = found[EMBEDDINGS[0]]
    if not all(bool(weight.isfinite().all()) for weight in found.values()):
        raise DataError(f"{checkpoint.path} holds NaN or infinite weights: training diverged. Take an earlier one.")
    if not all(torch.equal(found.pop(name), shared) for name in EMBEDDINGS if name in found):
        raise _refusal(checkpoint, "its input and output embeddings differ")
    if heads := [name for name in found if name.startswith("classification_heads.")]:
        report.warn(f"Left out the classification head {heads[0].split('.')[1]}: the export is the model below it.")
    weights = {f"model.{name}": weight for name, weight in found.items() if name not in heads}
    weights["model.shared.weight"] = torch.cat([shared, shared[UNK].expand(config.vocab_size - len(shared), -1)])
    weights["final_logits_bias"] = torch.zeros(1, config.vocab_size)
    for side, positions in zip(_SIDES, positions_of(checkpoint), strict=True):  # BART has one length for both
        name, lacking = f"model.{side}.embed_positions.weight", config.max_position_embeddings - positions
        weights[name] = torch.nn.functional.pad(weights[name], (0, 0, 0, lacking))

    with torch.device("meta"):
        places = BartForConditionalGeneration(config).state_dict()
    for tied in ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight"):
        places.pop(tied, None)
    for name in sorted(places.keys() | weights.keys()):
        spelled = name.removeprefix("model.")
        if name not in places or name not in weights:
            raise _refusal(checkpoint, f"it has {'the extra' if name in weights else 'no'} weight {spelled}")
        if places[name].shape != weights[name].shape:
            shapes = f"{list(weights[name].shape)}, not {list(places[name].shape)}"
            raise _refusal(checkpoint, f"its weight {spelled} has the shape {shapes}")
    return {name: weight.float().contiguous() for name, weight in weights.items()}


def _size(checkpoint: Checkpoint, name: str) -> int:
    value = checkpoint.options.get(name)
    if not isinstance(value, int) or value < 1:
        raise _refusal(checkpoint, f"it does not record {_flag(name)}")
    return value


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _refusal(checkpoint: Checkpoint, cause: str) -> DataError:
    return DataError(
        f"Hugging Face's BART cannot represent {checkpoint.path}: {cause}. "
        "export-hf takes --arch bart_base and bart_large, at any size."
    )
