"""A model as Hugging Face's BART or MBart: its config, tokenizer, generation settings and weights."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from bart_prep.base.errors import DataError, UsageError
from bart_prep.formats.dictionary import BOS, EOS, PAD, UNK
from bart_prep.formats.recognizing import mapping_of
from bart_prep.model.checkpoints.pretrained import load_model_tokenizer, quietly
from bart_prep.model.checkpoints.reading import EMBEDDINGS
from bart_prep.model.convert import architecture
from bart_prep.model.convert.architecture import ACTIVATIONS, DROPOUTS, POSITIONS, SIDES, Flags, Options
from bart_prep.model.convert.embedding_rows import exported_tokens
from bart_prep.model.convert.framing import Framing
from bart_prep.model.convert.hf_tokenizer import tokenizer_files
from bart_prep.model.convert.model import LOGITS_BIAS, Model, refusal
from bart_prep.tokenizer.kinds.interface import Tokenizer

TIED = ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight")
SHARED = "model.shared.weight"


@dataclass(frozen=True)
class Export:
    options: Options
    framing: Framing
    tokenizer: Tokenizer
    tokens: list[str]  # by id
    rows: int  # the tokens after these had no embedding
    source: Model | None = None  # None for a model that is yet to be trained

    @classmethod
    def of(cls, model: Model) -> "Export":
        if model.tokenizer is None or model.symbols is None:
            raise DataError(
                f"{model.path} has no tokenizer/ folder beside it. "
                "Name the tokenizer that encoded its training data with --tokenizer."
            )
        tokens = exported_tokens(model.symbols, model.tokenizer)
        return cls(model.options, model.framing, model.tokenizer, tokens, model.rows, model)

    @property
    def kind(self) -> Any:
        prefix = "MBart" if architecture.is_pre_norm(self.options) else "Bart"
        return getattr(transformers, f"{prefix}ForConditionalGeneration")

    def config(self) -> Any:
        """Nothing that shapes the model is left to the config's defaults: with its 16 heads, any weights would load."""
        options = self.options
        sizes = {
            f"{side}_{size}": options[f"{side}_{size}"] for side in SIDES for size in ("layers", "attention_heads")
        }
        return self.kind.config_class(
            **sizes,
            **{f"{side}_ffn_dim": options[f"{side}_ffn_embed_dim"] for side in SIDES},
            **{name: float(options.get(name) or 0) for name in DROPOUTS},
            architectures=[self.kind.__name__],
            vocab_size=len(self.tokens),
            d_model=options["encoder_embed_dim"],
            max_position_embeddings=max(options[name] for name in POSITIONS),
            activation_function=ACTIVATIONS[str(options["activation_fn"])],
            scale_embedding=not options.get("no_scale_embedding"),
            **self._special_ids(),
            dtype="float32",
        )

    def generation_settings(self) -> dict[str, Any]:
        # A min_length of 2 is the decoder's first token and one more: fairseq never generates an empty text either.
        start = {"forced_bos_token_id": BOS} if self.framing.bos else {"min_length": 2}
        rowless = list(range(self.rows, len(self.tokens)))
        return {
            **self._special_ids(),
            **start,
            "forced_eos_token_id": EOS,
            "max_length": self.options["max_target_positions"],
            **({"suppress_tokens": rowless} if rowless else {}),
        }

    def _special_ids(self) -> dict[str, int]:
        start = self.framing.decoder_start(self.tokens)
        return {"bos_token_id": BOS, "pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": start}

    def small_files(self) -> dict[str, bytes]:
        """All but the weights."""
        return tokenizer_files(self.tokenizer, self.tokens, self.options["max_source_positions"], self.framing) | {
            "config.json": self.config().to_json_string().encode(),
            "generation_config.json": f"{json.dumps(self.generation_settings(), indent=2)}\n".encode(),
        }

    def weights(self) -> dict[str, torch.Tensor]:
        """Every weight finds a place of its shape, and every place a weight. Tokens without a row get <unk>'s."""
        assert self.source
        found, config = dict(self.source.weights), self.config()
        rows = [*range(self.rows), *[UNK] * (len(self.tokens) - self.rows)]
        weights = {
            SHARED: found.pop(EMBEDDINGS[0])[rows],
            LOGITS_BIAS: found.pop(LOGITS_BIAS, torch.zeros(1, self.rows))[:, rows],
        }
        weights |= {f"model.{name}": weight for name, weight in found.items()}
        for side, limit in zip(SIDES, POSITIONS, strict=True):  # transformers has one length for both
            name, lacking = f"model.{side}.embed_positions.weight", config.max_position_embeddings - self.options[limit]
            weights[name] = torch.nn.functional.pad(weights[name], (0, 0, 0, lacking))

        with torch.device("meta"):
            places = {name: place for name, place in self.kind(config).state_dict().items() if name not in TIED}
        for name in sorted(places.keys() | weights.keys()):
            spelled = name.removeprefix("model.")
            if name not in places or name not in weights:
                raise refusal(self.source.path, f"it has {'the extra' if name in weights else 'no'} weight {spelled}")
            if places[name].shape != weights[name].shape:
                shapes = f"{list(weights[name].shape)}, not {list(places[name].shape)}"
                raise refusal(self.source.path, f"its weight {spelled} has the shape {shapes}")
        return {name: weight.contiguous() for name, weight in weights.items()}

    def loaded(self) -> tuple[Any, Any]:
        """The model and the tokenizer, as from_pretrained would give them."""
        with quietly():
            if self.source:
                model = self.kind.from_pretrained(None, config=self.config(), state_dict=self.weights())
            else:
                model = self.kind(self.config())
        model.generation_config = transformers.GenerationConfig.from_dict(self.generation_settings())
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self.small_files().items():
                Path(folder, name).write_bytes(content)
            return model, load_model_tokenizer(Path(folder))


def new_model(flags: Flags, dictionary: Path, tokenizer: Tokenizer, framing: Framing) -> tuple[Any, Any]:
    """A model with random weights and its tokenizer, for the architecture that fairseq would build from the flags."""
    options = architecture.with_defaults(architecture.options_of(flags))
    if cause := architecture.obstacle(options):
        raise UsageError(f"transformers has no such model: {cause}. Change the recipe, or use --engine fairseq.")
    symbols = mapping_of(dictionary, tokenizer, framing.languages).token_symbols
    return Export(options, framing, tokenizer, exported_tokens(symbols, tokenizer), len(symbols)).loaded()
