"""The architectures that both fairseq and transformers have, in fairseq's words. Nothing here needs torch.

Hugging Face's BART is fairseq's post-norm model, and its MBart the pre-norm one.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bart_prep.base.errors import DataError

Options = dict[str, Any]  # by the names in argparse: {"encoder_layers": 6}
Flags = Mapping[str, str | bool]  # as on the command line: {"encoder-layers": "6"}. False leaves a flag out.

SIDES = ("encoder", "decoder")
SIZES = (
    "encoder_embed_dim",
    *(f"{side}_{size}" for side in SIDES for size in ("layers", "ffn_embed_dim", "attention_heads")),
)
POSITIONS = ("max_source_positions", "max_target_positions")
DROPOUTS = ("dropout", "attention_dropout", "activation_dropout", "encoder_layerdrop", "decoder_layerdrop")
ACTIVATIONS = {  # and their names in transformers
    "gelu": "gelu",
    "gelu_fast": "gelu_new",
    "gelu_accurate": "gelu_new",
    "relu": "relu",
    "relu_squared": "relu2",
    "tanh": "tanh",
    "linear": "linear",
}
NEEDED = ("encoder_learned_pos", "decoder_learned_pos", "layernorm_embedding", "share_all_embeddings")
# Some of these change what is computed and leave no trace among the weights.
_UNSUPPORTED = (
    "cross_self_attention",
    "no_cross_attention",
    "no_token_positional_embeddings",
    "adaptive_input",
    "adaptive_softmax_cutoff",
    "encoder_xformers_att_config",
    "decoder_xformers_att_config",
    "base_layers",
    "quant_noise_pq",
    *("scale_fc", "scale_attn", "scale_heads", "scale_resids"),
)


def _bart(width: int, layers: int, heads: int) -> Options:
    sizes = {"encoder_embed_dim": width, "encoder_ffn_embed_dim": 4 * width}
    for side in SIDES:
        sizes |= {f"{side}_layers": layers, f"{side}_attention_heads": heads}
    return sizes | dict.fromkeys([*NEEDED, "no_scale_embedding"], True) | {"activation_fn": "gelu"}


_BASE, _LARGE, _SCALED = _bart(768, 6, 12), _bart(1024, 12, 16), {"no_scale_embedding": False}
_DEFAULTS = {
    "bart_base": _BASE,
    "bart_large": _LARGE,
    "mbart_base": _BASE | _SCALED,
    "mbart_large": _LARGE | _SCALED,
    "mbart_base_wmt20": _BASE | _SCALED | {"layernorm_embedding": False},
}


def with_defaults(given: Options) -> Options:
    """The options with what fairseq fills in for their --arch."""
    common = {"activation_fn": "relu", "dropout": 0.1, **dict.fromkeys(POSITIONS, 1024)}
    options = common | _DEFAULTS.get(str(given.get("arch")), {}) | given
    options.setdefault("decoder_ffn_embed_dim", options.get("encoder_ffn_embed_dim"))
    options["activation_dropout"] = options.get("activation_dropout") or options.get("relu_dropout")
    return options


def options_of(flags: Flags) -> Options:
    return {name.replace("-", "_"): _typed(value) for name, value in flags.items() if value is not False}


def _typed(value: str | bool) -> object:
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return kind(value)
    return value


def flags_of(options: Options) -> dict[str, str | bool]:
    """The flags that build this architecture, also when they are laid over those of another."""
    flags: dict[str, str | bool] = {
        "arch": "bart_large" if options.get("no_scale_embedding") else "mbart_large",  # no flag turns scaling on
        "no_scale_embedding": False,
        "decoder_embed_dim": str(options["encoder_embed_dim"]),
    }
    flags |= {name: str(options[name]) for name in (*SIZES, *POSITIONS, "activation_fn")}
    flags |= {f"{side}_normalize_before": is_pre_norm(options) for side in SIDES}
    return {name.replace("_", "-"): value for name, value in flags.items()}


def is_pre_norm(options: Options) -> bool:
    return bool(options.get("encoder_normalize_before"))


def export_obstacle(flags: Flags) -> str | None:
    """Why a model that is trained with these flags could not be exported, if anything stands in the way."""
    return obstacle(with_defaults(options_of(flags)))


def obstacle(options: Options) -> str | None:
    """Why neither Hugging Face's BART nor its MBart is this architecture."""
    for name in (*_UNSUPPORTED, *(["no_decoder_final_norm"] if is_pre_norm(options) else [])):
        if options.get(name):
            return f"it is built with {_flag(name)}"
    for name in NEEDED:
        if not options.get(name):
            return f"it is built without {_flag(name)}"
    if is_pre_norm(options) != bool(options.get("decoder_normalize_before")):
        present, absent = SIDES if is_pre_norm(options) else reversed(SIDES)
        return f"it is built with --{present}-normalize-before, but without --{absent}-normalize-before"
    if str(options.get("activation_fn")) not in ACTIVATIONS:
        return f"its activation function is {options.get('activation_fn')}"
    for name in SIZES:
        if not isinstance(options.get(name), int) or options[name] < 1:
            return f"it does not record {_flag(name)}"
    width = options["encoder_embed_dim"]
    for name in ("decoder_embed_dim", "decoder_input_dim", "decoder_output_dim"):
        if (options.get(name) or width) != width:
            return f"its {_flag(name)} is {options[name]}, and its --encoder-embed-dim is {width}"
    for heads in (options[f"{side}_attention_heads"] for side in SIDES):
        if width % heads:
            return f"{heads} heads do not divide its width of {width}"
    return None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refusal(path: Path, cause: str) -> DataError:
    return DataError(
        f"Hugging Face's BART and MBart cannot represent {path}: {cause}. "
        "bart-prep takes --arch bart_base, bart_large, mbart_base and mbart_large, at any size."
    )
