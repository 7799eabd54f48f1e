"""Resizing a fairseq checkpoint so that training resumes from it: the weights, the optimizer's state, the average.

Resizing a Hugging Face model. `transformers` knows which of its tensors have an entry for each token.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.output import Draft
from bart_prep.data.dictionary import MASK, tag_of, unescape
from bart_prep.data.id_mapping import IdMapping
from bart_prep.data.model_description import DESCRIPTION, Description
from bart_prep.model.embedding_rows import difference
from bart_prep.model.fairseq_checkpoints import EMBEDDINGS, FairseqCheckpoint
from bart_prep.model.transformers_models import load_model, quietly
from bart_prep.model.weight_rows import ADVICE, RowPlan, growth
from bart_prep.tokenizer.byte_level import ByteLevelTokenizer
from bart_prep.tokenizer.extend_tokenizer import files_with, load_extensible, whole_vocabulary
from bart_prep.tokenizer.loading import load_token_list
from bart_prep.tokenizer.tokenizer_json import tokens_by_id

_BUFFERS = (".version", "._float_tensor")


def require_one_vocabulary(checkpoint: FairseqCheckpoint) -> None:
    weights = checkpoint.weights
    sizes = {len(weights[name]) for name in EMBEDDINGS if name in weights}
    if len(sizes) > 1 or checkpoint.options.get("adaptive_softmax_cutoff") or "decoder.embed_out" in weights:
        raise DataError(f"{checkpoint.path} does not have one plain vocabulary on both sides. Give a BART checkpoint.")


def resize(checkpoint: FairseqCheckpoint, plan: RowPlan) -> None:
    """Changes the checkpoint in memory."""
    state = checkpoint.state
    if state.get("last_optimizer_state") and not _resize_optimizer(checkpoint, plan):
        del state["last_optimizer_state"]
        report.warn(
            f"The optimizer's state in {checkpoint.path} has a layout that is not known. Training starts a fresh one."
        )
    extra = state.get("extra_state") or {}
    for weights in (checkpoint.weights, extra.get("ema"), extra.get("ema_fp32_params")):
        _resize_weights(weights or {}, plan)
    extra.pop("best", None)  # a loss per token says nothing across vocabularies
    if "train_iterator" in extra:  # fairseq fails if the new data has fewer batches than were done of the old
        extra["train_iterator"]["iterations_in_epoch"] = 0


def description_beside(checkpoint: Path) -> dict[str, bytes]:
    """The file for the resized model's save dir, if the old one has it. Resizing may change the ids of bad words."""
    saved = Description.saved(checkpoint.parent)
    search = {name: value for name, value in saved.search.items() if name != "bad_words_ids"} if saved else {}
    return {DESCRIPTION: Description(saved.framing, search).to_bytes()} if saved else {}


def growth_of(checkpoint: FairseqCheckpoint, tokenizer: ByteLevelTokenizer) -> RowPlan:
    """Tags that the tokenizer lacks stay the last rows, since that is where dictionaries and tasks put them."""
    require_one_vocabulary(checkpoint)
    misfit = f"{tokenizer.path} does not extend the vocabulary of {checkpoint.path}"
    new = IdMapping(tokenizer.token_list, checkpoint.languages).symbols
    appended = [tag for tag in map(tag_of, checkpoint.languages) if tag not in tokenizer.token_list.tokens]
    old = [*new[: checkpoint.rows - len(appended)], *appended]
    old += [""] * (checkpoint.rows - len(old))  # a tokenizer that is too small is refused below
    special = {*tokenizer.special, *appended, MASK}
    plan = growth([*map(unescape, old)], [*map(unescape, new)], tokenizer.vocabulary.merges, special, misfit)
    likely = checkpoint.likely_dictionary()
    if likely is None:
        report.warn(
            f"Could not check that {tokenizer.path} extends the model's vocabulary. "
            f"Put the dict.txt that the model was trained on beside {checkpoint.path} to have that checked."
        )
    elif likely[1] != old:
        raise DataError(
            f"{misfit}: {difference(*likely, old)}. Extend the tokenizer that the model was trained with. If "
            "fairseq made that dictionary, extend the result of export-hf --dict; if the model was trained on another, "
            "put that one beside the checkpoint."
        )
    return plan


def _resize_weights(weights: dict[str, torch.Tensor], plan: RowPlan) -> None:
    resized: dict[int, torch.Tensor] = {}  # what was stored once is stored once again
    for name, address in [(name, weights[name].data_ptr()) for name in EMBEDDINGS if name in weights]:
        if address not in resized:
            resized[address] = plan.apply(weights[name])
        weights[name] = resized[address]


def count_parameters(checkpoint: FairseqCheckpoint) -> int:
    return sum(weight.numel() for weight in _parameters(checkpoint).values())


def _parameters(checkpoint: FairseqCheckpoint) -> dict[str, torch.Tensor]:
    """The weights in the optimizer's order. Saving from a GPU copies shared ones, so the flags must tell."""
    repeats: tuple[str, ...] = ()
    if checkpoint.options.get("share_all_embeddings"):
        repeats = EMBEDDINGS[1:]
    elif checkpoint.options.get("share_decoder_input_output_embed"):
        repeats = EMBEDDINGS[2:]
    return {
        name: one for name, one in checkpoint.weights.items() if name not in repeats and not name.endswith(_BUFFERS)
    }


def _resize_optimizer(checkpoint: FairseqCheckpoint, plan: RowPlan) -> bool:
    """A new row's moments are its pieces' means too. With --fp16, all parameters lie in one flat vector."""
    optimizer, parameters = checkpoint.state["last_optimizer_state"], _parameters(checkpoint)
    if not isinstance(optimizer, dict) or not {"state", "param_groups"} <= optimizer.keys():
        return False
    keys = [key for group in optimizer["param_groups"] for key in group["params"]]
    if len(keys) == len(parameters):
        for key, name in zip(keys, parameters, strict=True):
            moments = optimizer["state"].get(key, {}) if name in EMBEDDINGS else {}
            for kind, moment in _tensors(moments).items():
                if len(moment) == plan.old_size and kind != "exp_avg_sq_col":  # Adafactor has one for each column
                    moments[kind] = plan.apply(moment)
        return True
    if len(keys) != 1:
        return False
    moments, sizes = optimizer["state"].get(keys[0], {}), [weight.numel() for weight in parameters.values()]
    for kind, flat in _tensors(moments).items():
        if flat.shape != (sum(sizes),):
            return False
        parts = zip(parameters, torch.split(flat, sizes), strict=True)
        moments[kind] = torch.cat(
            [plan.apply(part.view(plan.old_size, -1)).flatten() if name in EMBEDDINGS else part for name, part in parts]
        )
    return True


def _tensors(moments: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {kind: moment for kind, moment in moments.items() if torch.is_tensor(moment) and moment.ndim}


def save(checkpoint: FairseqCheckpoint, name: str, draft: Draft) -> None:
    class Stream:
        write = staticmethod(draft.open(name).write)

        def flush(self) -> None:
            pass

    try:
        torch.save(checkpoint.state, Stream())  # type: ignore[arg-type]
    except RuntimeError as error:  # torch hides a full disk behind its failure to finish the archive
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def resize_pretrained(model: Any, plan: RowPlan) -> None:
    with quietly():
        model.resize_token_embeddings(plan.old_size, mean_resizing=False)  # some models have spare rows
        before = dict(model.state_dict())
        model.resize_token_embeddings(plan.size, mean_resizing=False)
    for name, weight in model.state_dict().items():
        for dimension, (old, new) in enumerate(zip(before[name].shape, weight.shape, strict=True)):
            if old != new:
                weight.copy_(plan.apply(before[name], dimension))


def keep_rows(model: Any, old_ids: Sequence[int]) -> None:
    """Cuts the model down to these rising ids, and renumbers those that its settings name.

    A token that had no row, such as <mask> in facebook/bart-large-cnn, still has none.
    """
    rows, new_ids = len(model.get_input_embeddings().weight), {old: new for new, old in enumerate(old_ids)}
    resize_pretrained(model, RowPlan(rows, [[id] for id in old_ids if id < rows]))
    for settings, name, value in list(_settings_with_ids(model)):
        if isinstance(value, int):
            value = new_ids.get(value, value)
        elif name == "bad_words_ids":
            value = [[new_ids[id] for id in word] for word in value if new_ids.keys() >= set(word)] or None
        else:
            value = [new_ids[id] for id in value if id in new_ids] or None
        setattr(settings, name, value)


def ids_in_settings(model: Any) -> set[int]:
    """The tokens that generating starts, ends and pads with."""
    named = (value for _, name, value in _settings_with_ids(model) if name.endswith("_token_id"))
    return {id for value in named for id in ([value] if isinstance(value, int) else value)}


def _settings_with_ids(model: Any) -> Iterator[tuple[Any, str, Any]]:
    for settings in (model.config, getattr(model, "generation_config", None)):
        for name, value in settings.to_dict().items() if settings is not None else ():
            if value is not None and name.endswith(("_token_id", "suppress_tokens", "bad_words_ids")):
                yield settings, name, value


def extended(folder: Path, tokenizer: ByteLevelTokenizer) -> tuple[Any, RowPlan, dict[str, bytes]]:
    """The grown model, how it grew, and the files of its tokenizer."""
    misfit = f"{tokenizer.path} does not extend the vocabulary of {folder}"
    old_size, tokens, files = _joined(folder, tokenizer, misfit)
    model = load_model(folder)
    old = tokens[: min(len(model.get_input_embeddings().weight), old_size)]
    plan = growth(old, tokens, tokenizer.vocabulary.merges, tokenizer.special, misfit)
    resize_pretrained(model, plan)
    return model, plan, files


def _joined(folder: Path, new: ByteLevelTokenizer, misfit: str) -> tuple[int, Sequence[str | None], dict[str, bytes]]:
    """The old vocabulary's size, the tokens by row, and the files of their tokenizer.

    The model's own tokenizer gains the new tokens, since export-hf may have given it other ids than `new` has.
    """
    vocabulary, old = whole_vocabulary(new), new
    old_size = len(new.token_list.tokens)
    if (folder / "tokenizer.json").is_file():
        old = load_extensible(folder / "tokenizer.json")
        merges, old_size = old.vocabulary.merges, len(old.token_list.tokens)
        if merges != vocabulary.merges[: len(merges)]:
            raise DataError(f"{misfit}: it does not start with the merges of {old.path}. {ADVICE}")
        ids = whole_vocabulary(old).ids
        ids |= {token: id for id, token in enumerate([one for one in vocabulary.ids if one not in ids], old_size)}
        if any(ids[token] != id for token, id in vocabulary.ids.items()):
            report.say(f"The model's ids are not those of {new.path}. Use the tokenizer that is saved with the model.")
        vocabulary.ids = ids
    elif (folder / "vocab.json").is_file():
        path, listed = load_token_list(folder / "vocab.json")
        old_size = len(listed.tokens)
        if list(listed.tokens) != new.token_list.tokens[:old_size]:
            raise DataError(f"{misfit}: it does not start with the tokens of {path}. {ADVICE}")
    else:
        report.warn(f"Could not check that {new.path} extends the model's vocabulary: {folder} has no tokenizer.")
    return old_size, tokens_by_id(vocabulary.ids), files_with(old, vocabulary, new.splitting)
