"""A recipe, which is in fairseq's words, as transformers' `TrainingArguments`. The user's own arguments win."""

import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NoReturn

from bart_prep.base.errors import UsageError
from bart_prep.model.training_plan import Plan
from bart_prep.training.recipe import Flags, Recipe, flags_among

# The arguments that bear on the plan, and their names in a recipe.
_COUNTS = {
    "max_steps": "max-update",
    "warmup_steps": "warmup-updates",
    "per_device_train_batch_size": "batch-size",
    "gradient_accumulation_steps": "update-freq",
    "save_steps": "save-interval-updates",
    "eval_steps": "validate-interval-updates",
    "logging_steps": "log-interval",
}
_NUMBERS = {"learning_rate": "lr", "num_train_epochs": "max-epoch", "max_tokens": "max-tokens", "patience": "patience"}
_CHOICES = {
    "criterion": ("cross_entropy", "label_smoothed_cross_entropy"),
    "optimizer": ("adam",),
    "lr-scheduler": ("polynomial_decay", "inverse_sqrt", "fixed"),
    "sample-break-mode": ("complete", "complete_doc", "eos"),
}
# The flags of a recipe that this engine follows, or that change nothing that is learned.
_KNOWN = re.compile(
    r"arch|(en|de)coder-(layers|(ffn-)?embed-dim|attention-heads|normalize-before|layerdrop|learned-pos)"
    r"|(attention-|activation-|relu-)?dropout|activation-fn|no-scale-embedding|layernorm-embedding"
    r"|share-(all-embeddings|decoder-input-output-embed)|max-(source|target)-positions"
    r"|tokens-per-sample|sample-break-mode|mask(-length|-random)?|poisson-lambda|replace-length|insert|rotate"
    r"|permute(-sentences)?|criterion|label-smoothing|optimizer|adam-(betas|eps)|weight-decay|clip-norm"
    r"|lr(-scheduler)?|warmup-updates|total-num-update|power|end-learning-rate|max-(update|epoch|tokens)|batch-size"
    r"|update-freq|seed|cpu|amp|(memory-efficient-)?(fp|bf)16|num-workers|(save|keep|validate)-interval-updates"
    r"|disable-validation|patience|langs"
    r"|log-(interval|format)|save-dir|no-epoch-checkpoints|required-batch-size-multiple"
)
_HALF_PRECISION = ("fp16", "amp", "bf16", "memory-efficient-fp16", "memory-efficient-bf16")


def as_recipe_flags(words: Sequence[str]) -> Flags:
    """What the plan must know of the user's arguments. An interval that is a share of the training is left out."""
    given = {name.replace("-", "_"): str(value) for name, value in flags_among(words).items()}
    flags: Flags = {flag: given[name] for name, flag in _NUMBERS.items() if name in given}
    flags |= {flag: given[name] for name, flag in _COUNTS.items() if given.get(name, "").isdecimal()}
    if "batch-size" in flags:
        flags["max-tokens"] = False
    if "max-epoch" in flags:  # as in transformers, epochs count in place of any updates but those named here
        flags.setdefault("max-update", False)
    if "use_cpu" in given:
        flags["cpu"] = given["use_cpu"].lower() in ("true", "yes", "t", "y", "1")
    if given.get("eval_strategy") == "no":
        flags["disable-validation"] = True
    return flags


@dataclass(frozen=True)
class Arguments:
    recipe: Recipe  # with the plan's numbers
    given: dict[str, Any]  # the user's, by their names in TrainingArguments

    @classmethod
    def parse(cls, recipe: Recipe, words: Sequence[str]) -> "Arguments":
        given = _given(words) if words else {}
        for name, choices in _CHOICES.items():
            if (value := recipe.flags.get(name)) and value not in choices:
                raise UsageError(
                    f"--engine transformers has no {name} {value}. Put {' or '.join(choices)} in the recipe, "
                    "or use --engine fairseq."
                )
        for name in ("eval", "save", "logging"):
            if given.get(f"{name}_strategy") == "epoch":
                raise UsageError(
                    f"The Trainer sees all epochs as one. Give --{name}_steps, not --{name}_strategy epoch."
                )
        for name in ("auto_find_batch_size", "save_only_model"):
            if given.get(name):
                raise UsageError(f"A training with --{name} could not resume where it stopped. Leave it out.")
        return cls(recipe, given)

    @property
    def unused(self) -> list[str]:
        return [name for name, value in self.recipe.flags.items() if value and not _KNOWN.fullmatch(name)]

    @property
    def seed(self) -> int:
        """For the noise and the order of the samples."""
        chosen = (self.given.get("data_seed"), self.given.get("seed"), self.recipe.value("seed", int, 1))
        return int(next(seed for seed in chosen if seed is not None))

    def for_trainer(self, plan: Plan, *, gpu: bool, bf16: bool) -> dict[str, Any]:
        """All but the save dir and the number of updates. `bf16` is whether the GPU has it."""
        given = self.given
        half = gpu and any(map(self.recipe.flags.get, _HALF_PRECISION)) and not given.keys() & {"bf16", "fp16"}
        beta1, beta2 = self.recipe.value("adam-betas", _two_numbers, (0.9, 0.999))
        ours = {
            "seed": self.recipe.value("seed", int, 1),
            "use_cpu": not gpu,
            "bf16": half and bf16,
            "fp16": half and not bf16,
            "gradient_accumulation_steps": plan.update_freq,
            "learning_rate": plan.learning_rate,
            "warmup_steps": plan.warmup_updates,
            **({} if "lr_scheduler_type" in given else self._schedule()),
            "adam_beta1": beta1,
            "adam_beta2": beta2,
            "adam_epsilon": self.recipe.value("adam-eps", float, 1e-8),
            "weight_decay": self.recipe.value("weight-decay", float, 0.0),
            "max_grad_norm": self.recipe.value("clip-norm", float, 0.0),
            "label_smoothing_factor": self.recipe.value("label-smoothing", float, 0.0),
            "save_steps": plan.save_every,
            "eval_strategy": "steps" if plan.validate_every else "no",
            "eval_steps": plan.validate_every or None,
            "logging_steps": plan.log_every,
            "logging_nan_inf_filter": False,
            "disable_tqdm": True,
            "report_to": "none",
            "dataloader_num_workers": self.recipe.value("num-workers", int, int(gpu)),
            "dataloader_pin_memory": gpu,
            "ddp_backend": "gloo" if plan.devices > 1 and not gpu else None,
            "ddp_find_unused_parameters": any(
                self.recipe.value(f"{x}coder-layerdrop", float, 0.0) for x in ("en", "de")
            ),
        }
        # The loader starts where the checkpoint stopped, and the loss is divided by the whole update's tokens.
        return (
            ours | given | {"ignore_data_skip": True, "average_tokens_across_devices": True, "save_total_limit": None}
        )

    @property
    def checkpoints_kept(self) -> int:
        """0 for all. We delete the others ourselves, since the Trainer might delete the newest."""
        kept = self.recipe.value("keep-interval-updates", int, -1)
        return max(0, int(self.given.get("save_total_limit") or (kept + 1 if kept > 0 else 0)))  # one more for the best

    def _schedule(self) -> dict[str, Any]:
        name = self.recipe.value("lr-scheduler", str, "fixed")
        if name != "polynomial_decay":
            return {"lr_scheduler_type": "constant_with_warmup" if name == "fixed" else name}
        shape = {
            "lr_end": self.recipe.value("end-learning-rate", float, 0.0),
            "power": self.recipe.value("power", float, 1.0),
        }
        if shape == {"lr_end": 0, "power": 1}:
            return {"lr_scheduler_type": "linear"}
        return {"lr_scheduler_type": "polynomial", "lr_scheduler_kwargs": shape}


def _two_numbers(text: str) -> tuple[float, float]:
    first, second = map(float, text.strip("()[] ").split(","))
    return first, second


def _given(words: Sequence[str]) -> dict[str, Any]:
    """Only what the words name, without the defaults of the rest."""
    from transformers import HfArgumentParser, TrainingArguments

    def refuse(message: str) -> NoReturn:
        raise UsageError(
            f"After --, --engine transformers takes the flags of TrainingArguments, such as --max_steps, "
            f"--max_tokens and --patience: {message}. The model's size and the noise go in a recipe (--config)."
        )

    parser: Any = HfArgumentParser([TrainingArguments], allow_abbrev=False)  # type: ignore[list-item]
    parser.error = refuse
    parser.add_argument("--max_tokens", "--max-tokens", help="The most tokens in one GPU's batch.")
    parser.add_argument("--patience", help="Stop after so many validations that are worse than the best.")
    absent = object()
    names = [field.name for field in fields(TrainingArguments)]
    found = parser.parse_args(list(words), Namespace(**dict.fromkeys(names, absent)))
    return {name: value for name, value in vars(found).items() if name in names and value is not absent}
