"""A model as Hugging Face's BART or MBart: its config, tokenizer, generation settings and weights."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from bart_prep.base.errors import UsageError
from bart_prep.data.dictionary import BOS, EOS, PAD, UNK, tag_of
from bart_prep.data.id_mapping import mapping_of, tokens_by_symbol
from bart_prep.data.model_description import Description, Framing
from bart_prep.model import architecture
from bart_prep.model.architecture import ACTIVATIONS, DROPOUTS, POSITIONS, SIDES, Flags, Options, refusal
from bart_prep.model.embedding_rows import exported_tokens, with_own_names
from bart_prep.model.exported_tokenizer import stock_family, tokenizer_files
from bart_prep.model.fairseq_checkpoints import EMBEDDINGS
from bart_prep.model.transformers_models import load_model_tokenizer, quietly
from bart_prep.tokenizer.interface import Tokenizer

TIED = ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight")
LOGITS_BIAS = "final_logits_bias"  # only transformers has it, and it is nearly always zero
SHARED = "model.shared.weight"


@dataclass(frozen=True)
class Export:
    options: Options
    description: Description
    tokenizer: Tokenizer
    tokens: list[str]  # by id
    rows: int  # the tokens after these had no embedding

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
        first = self.description.framing.form.split()[0]
        forced = {"<s>": BOS, "TAG": self._target_tag()}.get(first)
        settings = {
            **self._special_ids(),
            **({"min_length": 2} if forced is None else {"forced_bos_token_id": forced}),
            "forced_eos_token_id": EOS,
            "max_length": self.options["max_target_positions"],
            "suppress_tokens": list(range(self.rows, len(self.tokens))) or None,
        }
        return {name: value for name, value in (settings | self.description.search).items() if value is not None}

    def _special_ids(self) -> dict[str, int]:
        start = self._target_tag() if self.description.framing.form.endswith("TAG") else None
        start = self.description.search.get("decoder_start_token_id", start or EOS)
        return {"bos_token_id": BOS, "pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": start}

    def _target_tag(self) -> int | None:
        """Without a direction it is the first language's, but mBART's classes would take that for a direction."""
        framing = self.description.framing
        first = framing.languages[0] if framing.languages and not stock_family(self.tokenizer, framing) else None
        tag = tag_of(language) if (language := framing.target_language or first) else None
        return self.tokens.index(tokens_by_symbol(self.tokenizer.token_list).get(tag, tag)) if tag else None

    def small_files(self) -> dict[str, bytes]:
        """All but the weights."""
        length, framing = self.options["max_source_positions"], self.description.framing
        return tokenizer_files(self.tokenizer, self.tokens, length, framing) | {
            "config.json": self.config().to_json_string().encode(),
            "generation_config.json": f"{json.dumps(self.generation_settings(), indent=2)}\n".encode(),
        }

    def weights_of(self, source: dict[str, torch.Tensor], path: Path) -> dict[str, torch.Tensor]:
        """Every weight finds a place of its shape, and every place a weight. Tokens without a row get <unk>'s."""
        found, config = dict(source), self.config()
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
                raise refusal(path, f"it has {'the extra' if name in weights else 'no'} weight {spelled}")
            if places[name].shape != weights[name].shape:
                shapes = f"{list(weights[name].shape)}, not {list(places[name].shape)}"
                raise refusal(path, f"its weight {spelled} has the shape {shapes}")
        return {name: weight.contiguous() for name, weight in weights.items()}

    def model_with(self, weights: dict[str, torch.Tensor] | None) -> Any:
        """As from_pretrained would give it. Without `weights` they are random."""
        with quietly():
            if weights:
                model = self.kind.from_pretrained(None, config=self.config(), state_dict=weights)
            else:
                model = self.kind(self.config())
        model.generation_config = transformers.GenerationConfig.from_dict(self.generation_settings())
        return model

    @contextmanager
    def written(self) -> Iterator[Path]:
        """A temporary folder with the small files."""
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self.small_files().items():
                Path(folder, name).write_bytes(content)
            yield Path(folder)

    def loaded(self, weights: dict[str, torch.Tensor] | None = None) -> tuple[Any, Any]:
        """The model and its tokenizer."""
        with self.written() as folder:
            return self.model_with(weights), load_model_tokenizer(folder)


def new_model(flags: Flags, dictionary: Path, tokenizer: Tokenizer, framing: Framing) -> tuple[Any, Any]:
    """A model with random weights and its tokenizer, for the architecture that fairseq would build from the flags."""
    options = architecture.with_defaults(architecture.options_of(flags))
    if cause := architecture.obstacle(options):
        raise UsageError(f"transformers has no such model: {cause}. Change the recipe, or use --engine fairseq.")
    symbols = mapping_of(dictionary, tokenizer, framing.languages).token_symbols
    description = Description(with_own_names(framing, symbols))
    return Export(options, description, tokenizer, exported_tokens(symbols, tokenizer), len(symbols)).loaded()
