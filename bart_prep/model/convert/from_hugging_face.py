"""A Hugging Face folder as a `Model`."""

from pathlib import Path
from typing import Any

import torch

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.formats.dictionary import BOS, BUILT_IN, UNK
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.formats.language_tags import MBART_50, language_of
from bart_prep.model.checkpoints.files import files_of_folder
from bart_prep.model.checkpoints.pretrained import load_model, load_model_tokenizer
from bart_prep.model.checkpoints.reading import EMBEDDINGS
from bart_prep.model.checkpoints.rows import RowPlan
from bart_prep.model.convert.architecture import ACTIVATIONS, DROPOUTS, NEEDED, POSITIONS, SIDES, Options
from bart_prep.model.convert.framing import Framing
from bart_prep.model.convert.model import LOGITS_BIAS, Model
from bart_prep.model.convert.to_hugging_face import SHARED, TIED
from bart_prep.tokenizer.kinds.interface import Tokenizer, TokenList
from bart_prep.tokenizer.kinds.loading import load_tokenizer
from bart_prep.tokenizer.kinds.tokenizer_json import tokens_by_id


def read_folder(folder: Path, tokenizer: Tokenizer | None) -> Model:
    """The rows are put in fairseq's order, which for most models they have already."""
    loaded = load_model(folder, "AutoModelForSeq2SeqLM", dtype=torch.float32)
    options, state = _options(loaded.config, folder), dict(loaded.state_dict())
    shared, bias = state.pop(SHARED), state.pop(LOGITS_BIAS)
    if not all(torch.equal(state.pop(name), shared) for name in TIED):
        raise _refusal(folder, "its input and output embeddings differ")

    own = load_model_tokenizer(folder) if tokenizer is None else None
    tokenizer = tokenizer or load_tokenizer(folder)
    mapping = IdMapping(
        tokenizer.token_list if own is None else TokenList(tokens_by_id(own.get_vocab()), own.unk_token)
    )
    rows = [row if 0 <= row < len(shared) else None for row in mapping.to_tokenizer.tolist()]
    if None in rows[:UNK]:
        raise _refusal(folder, f"its tokenizer has no {BUILT_IN[rows.index(None)]}")
    while rows[-1] is None:  # such as <mask> in facebook/bart-large-cnn
        rows.pop()
    plan = RowPlan(len(shared), [[] if row is None else [row] for row in rows])

    weights = {name.removeprefix("model."): weight for name, weight in state.items()}
    weights[EMBEDDINGS[0]] = plan.apply(shared)
    if bias.any():
        weights[LOGITS_BIAS] = plan.apply(bias, 1)
    framing = Framing() if own is None else _framing(own, folder)
    return Model(folder, files_of_folder(folder), options, weights, framing, mapping.symbols[: plan.size], tokenizer)


def _options(config: Any, folder: Path) -> Options:
    if config.model_type not in ("bart", "mbart"):
        raise _refusal(folder, f"its model_type is {config.model_type}")
    activations = {theirs: ours for ours, theirs in ACTIVATIONS.items()}
    if config.activation_function not in activations:
        raise _refusal(folder, f"its activation function is {config.activation_function}")
    options: Options = {
        "encoder_embed_dim": config.d_model,
        "activation_fn": activations[config.activation_function],
        "no_scale_embedding": not config.scale_embedding,
    }
    for side in SIDES:
        options[f"{side}_normalize_before"] = config.model_type == "mbart"
        options[f"{side}_ffn_embed_dim"] = getattr(config, f"{side}_ffn_dim")
        options |= {name: getattr(config, name) for name in (f"{side}_layers", f"{side}_attention_heads")}
    options |= {name: getattr(config, name) for name in DROPOUTS}
    return options | dict.fromkeys(NEEDED, True) | dict.fromkeys(POSITIONS, config.max_position_embeddings)


def _framing(tokenizer: Any, folder: Path) -> Framing:
    frame, tags = tokenizer("").input_ids, tags_of(tokenizer)
    bos = tokenizer.get_vocab()[BUILT_IN[BOS]] in frame
    if set(frame).isdisjoint(tags.values()):
        return Framing(bos)
    if frame[0] in tags.values():
        report.warn(
            f"{folder} has its language tag before the text, as mBART-50 does. bart-prep trains with the tag after it, "
            "as the first mBART has it, so the model has to get used to that."
        )
    direction = (tokenizer.init_kwargs.get(name) for name in ("src_lang", "tgt_lang"))
    return Framing(bos, tuple(tags), *(one if one in tags else None for one in direction))


def tags_of(tokenizer: Any) -> dict[str, int]:
    """The id of each language's tag in a transformers tokenizer, in the order of the ids."""
    special = {id: token.content for id, token in sorted(tokenizer.added_tokens_decoder.items()) if token.special}
    roles = {token for token in tokenizer.special_tokens_map.values() if isinstance(token, str)}  # such as BERT's [CLS]
    languages = {id: token if token in MBART_50 else language_of(token) for id, token in special.items()}
    return {language: id for id, language in languages.items() if language and special[id] not in roles}


def _refusal(folder: Path, cause: str) -> DataError:
    return DataError(f"{folder} is not a model that fairseq's BART can represent: {cause}. Give a BART or an MBart.")
