"""A recipe, which is in fairseq's words, as transformers' `TrainingArguments`. The user's own arguments win."""

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NoReturn, TypeVar

from bart_prep.base.errors import UsageError
from bart_prep.model.train.recipe import Recipe
from bart_prep.model.train.transformers_engine.batches import BatchSize

T = TypeVar("T")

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
    r"|disable-validation|log-(interval|format)|save-dir|no-epoch-checkpoints|required-batch-size-multiple"
)
_HALF_PRECISION = ("fp16", "amp", "bf16", "memory-efficient-fp16", "memory-efficient-bf16")


@dataclass(frozen=True)
class Arguments:
    recipe: Recipe
    given: dict[str, Any]  # the user's, by their names in TrainingArguments

    @classmethod
    def parse(cls, recipe: Recipe, words: Sequence[str]) -> "Arguments":
        given = _given(words)
        if tokens := given.pop("max_tokens", None):
            recipe = replace(recipe, flags=recipe.flags | {"max-tokens": tokens})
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

    def value(self, flag: str, kind: Callable[[str], T], default: T) -> T:
        """That of a flag in the recipe."""
        text = self.recipe.flags.get(flag, False)
        try:
            return default if text is False else kind(str(text))
        except ValueError:
            raise UsageError(f"The recipe's {flag} cannot be {text}. Give it a value like {default}.") from None

    @property
    def unused(self) -> list[str]:
        return [name for name, value in self.recipe.flags.items() if value and not _KNOWN.fullmatch(name)]

    @property
    def wants_cpu(self) -> bool:
        return bool(self.given.get("use_cpu", self.recipe.flags.get("cpu")))

    @property
    def seed(self) -> int:
        """For the noise and the order of the samples."""
        chosen = (self.given.get("data_seed"), self.given.get("seed"), self.value("seed", int, 1))
        return int(next(seed for seed in chosen if seed is not None))

    @property
    def epochs(self) -> float | None:
        """After how many data folders the training ends, if it has not had its updates by then."""
        return self.given.get("num_train_epochs") or self.value("max-epoch", int, 0) or None

    @property
    def updates(self) -> int | None:
        """As in transformers, a number of epochs from the user counts in place of any updates but the user's own."""
        ours = 0 if "num_train_epochs" in self.given else self.value("max-update", int, 0)
        return max(self.given.get("max_steps", ours), 0) or None

    def schedule_length(self, updates: int) -> int:
        """Stopping early leaves the schedule alone, as in fairseq."""
        return max(self.value("total-num-update", int, updates), updates if "max_steps" in self.given else 0)

    def batch_size(self, kind: str) -> BatchSize:
        """`kind` is train or eval."""
        samples = self.given.get(f"per_device_{kind}_batch_size") or self.given.get("per_device_train_batch_size")
        if samples:
            return BatchSize(None, samples)
        self.recipe.batch_tokens()  # refuses a recipe with neither
        return BatchSize(self.recipe.count("max-tokens"), self.recipe.count("batch-size"))

    def for_trainer(self, *, processes: int, gpu: bool, bf16: bool, has_valid: bool) -> dict[str, Any]:
        """All but the save dir and the number of updates. `bf16` is whether the GPU has it."""
        flags, given = self.recipe.flags, self.given
        half = gpu and any(map(flags.get, _HALF_PRECISION)) and not given.keys() & {"bf16", "fp16"}
        batch = self.batch_size("train").most_tokens(self.value("tokens-per-sample", int, 1024))
        # A CPU is for trying things out, so there each batch is an update.
        batches = max(1, round(self.recipe.tokens_per_update / (processes * batch))) if gpu else 1
        saving = given.get("save_steps", self.value("save-interval-updates", int, 0) or 1000)
        validating = has_valid and not flags.get("disable-validation") and given.get("eval_strategy") != "no"
        kept = self.value("keep-interval-updates", int, -1)
        beta1, beta2 = self.value("adam-betas", _two_numbers, (0.9, 0.999))
        ours = {
            "seed": self.value("seed", int, 1),
            "use_cpu": not gpu,
            "bf16": half and bf16,
            "fp16": half and not bf16,
            "gradient_accumulation_steps": self.value("update-freq", int, batches),
            "learning_rate": self.value("lr", float, 0.25),
            "warmup_steps": self.value("warmup-updates", int, 0),
            **({} if "lr_scheduler_type" in given else self._schedule()),
            "adam_beta1": beta1,
            "adam_beta2": beta2,
            "adam_epsilon": self.value("adam-eps", float, 1e-8),
            "weight_decay": self.value("weight-decay", float, 0.0),
            "max_grad_norm": self.value("clip-norm", float, 0.0),
            "label_smoothing_factor": self.value("label-smoothing", float, 0.0),
            "save_steps": saving,
            "save_total_limit": kept + 1 if kept > 0 else None,  # one more for the best
            "eval_strategy": "steps" if validating else "no",
            "eval_steps": self.value("validate-interval-updates", int, 0) or saving,
            "metric_for_best_model": "loss" if validating else None,
            "logging_steps": self.value("log-interval", int, 100),
            "logging_nan_inf_filter": False,
            "disable_tqdm": True,
            "report_to": "none",
            "dataloader_num_workers": self.value("num-workers", int, int(gpu)),
            "dataloader_pin_memory": gpu,
            "ddp_backend": "gloo" if processes > 1 and not gpu else None,
            "ddp_find_unused_parameters": any(self.value(f"{x}coder-layerdrop", float, 0.0) for x in ("en", "de")),
        }
        # The loader starts where the checkpoint stopped, and the loss is divided by the whole update's tokens.
        return ours | given | {"ignore_data_skip": True, "average_tokens_across_devices": True}

    def _schedule(self) -> dict[str, Any]:
        name = self.value("lr-scheduler", str, "fixed")
        if name != "polynomial_decay":
            return {"lr_scheduler_type": "constant_with_warmup" if name == "fixed" else name}
        shape = {"lr_end": self.value("end-learning-rate", float, 0.0), "power": self.value("power", float, 1.0)}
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
            f"After --, --engine transformers takes the flags of TrainingArguments, such as --max_steps, and "
            f"--max_tokens: {message}. The model's size and the noise go in a recipe, which --config names."
        )

    parser: Any = HfArgumentParser([TrainingArguments], allow_abbrev=False)  # type: ignore[list-item]
    parser.error = refuse
    parser.add_argument("--max_tokens", "--max-tokens", help="The most tokens in one GPU's batch.")
    absent = object()
    names = [*(field.name for field in fields(TrainingArguments)), "max_tokens"]
    found = parser.parse_args(list(words), Namespace(**dict.fromkeys(names, absent)))
    return {name: value for name, value in vars(found).items() if value is not absent}
