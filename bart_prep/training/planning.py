"""How much there is to train on, and how many tokens of it an update gets. It reads the indexes, and little text.

Fits a recipe to the data. A number of the user's own always stays.

A budget below the recipe's shrinks the batch and the number of updates alike, each by the square root: a hundredth of
the tokens gives a tenth of the updates, each a tenth as large. The warm-up and the intervals follow the updates.
"""

import math
import os
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.manifest import manifests_in
from bart_prep.data.bin_idx import Dataset
from bart_prep.data.dictionary import Dictionary
from bart_prep.data.folders import DataFolder
from bart_prep.denoising.samples import PackedSamples
from bart_prep.denoising.spelling import Array, Spelling
from bart_prep.denoising.text_folders import MappedSequences
from bart_prep.model import architecture
from bart_prep.model.training_plan import Plan
from bart_prep.training.batching import BatchSize, cut, fairseq_batches, few_widths
from bart_prep.training.launch import local_gpus
from bart_prep.training.recipe import Flags, Recipe
from bart_prep.training.training_data import PairData, TextData

_TOKENS_PACKED = 1 << 22  # these stand for the rest
_FOLDERS_PACKED = 100
_PAIRS_BATCHED = 1 << 18


@dataclass(frozen=True)
class Extent:
    folders: list[float]  # the tokens of each, with the special tokens of its samples
    repeat_from: int
    copies: int  # how many times the folders hold the text
    # For the first folders, the lengths of samples that stand for all, in the order in which fairseq batches them.
    sizes: list[Array]
    longest: int

    @classmethod
    def of_text(cls, data: TextData, spelled: Dictionary, recipe: Recipe) -> "Extent":
        splits = [[one.prefix for one in DataFolder.of(path).splits if one.kind == "train"] for path in data.folders]
        stored = [sum(Dataset.open(prefix).tokens for prefix in prefixes) for prefixes in splits]
        tag, limit, spelling = int(bool(data.languages)), recipe.sample_limit(), Spelling(spelled.symbols)
        if limit < 3 + tag:
            raise UsageError(
                f"A sample of {limit} tokens has no room for text. Raise tokens-per-sample and max-tokens."
            )
        pack, read = recipe.flags.get("sample-break-mode") != "eos", 0
        sizes: list[Array] = []
        while len(sizes) < min(len(splits), _FOLDERS_PACKED) and read < _TOKENS_PACKED / 2:
            parts = []
            for text in map(MappedSequences, splits[len(sizes)]):
                text.sizes = text.sizes[: math.ceil(len(text) * _TOKENS_PACKED / stored[len(sizes)])]
                parts.append(PackedSamples(text, spelling, limit - tag, pack=pack).sizes + tag)
                read += int(text.sizes.sum())
            sizes.append(np.sort(np.concatenate(parts)))
        growth = sum(int(one.sum()) for one in sizes) / read
        return cls([tokens * growth for tokens in stored], data.repeat_from, _copies_in(data), sizes, limit)

    @classmethod
    def of_pairs(cls, data: PairData, special: int, recipe: Recipe) -> "Extent":
        """`special` tokens are added to each side."""
        limits = [recipe.count(f"max-{side}-positions") or 1024 for side in ("source", "target")]
        sides = {
            split: [np.minimum(side + special, limit) for side, limit in zip(data.sizes(split), limits, strict=True)]
            for split in ("train", "valid")[: 1 + data.has_valid]
        }
        sources, targets = sides["train"]
        some = slice(None, None, math.ceil(len(sources) / _PAIRS_BATCHED))
        sizes = np.maximum(sources, targets)
        order = np.lexsort((targets[some], sources[some]))
        longest = max(int(side.max()) for split in sides.values() for side in split)
        return cls([float(sizes.sum())], 0, 1, [sizes[some][order]], longest)

    def tokens_in(self, passes: float) -> float:
        return float(np.interp(passes, *self._growth))

    def passes_in(self, tokens: float) -> float:
        return float(np.interp(tokens, self._growth[1], self._growth[0]))

    def tokens_of_epochs(self, epochs: float) -> float:
        once = min(len(self.folders), math.ceil(epochs))
        first = sum(self.folders[epoch] * min(1, epochs - epoch) for epoch in range(once))
        return first + max(0, epochs - once) * float(np.mean(self.folders[self.repeat_from :]))

    def tokens_per_update(self, engine: str, size: BatchSize, devices: int, update_freq: int) -> float:
        """Their mean. fairseq ends each folder with a smaller update, which transformers fills from the next."""
        counted = [
            fairseq_batches(one, size) if engine == "fairseq" else len(cut(np.arange(len(one)), one, size))
            for one in self.sizes
        ]
        per_batch = [int(one.sum()) / count for one, count in zip(self.sizes, counted, strict=True)]
        batches = (max(1, round(tokens / mean)) for tokens, mean in zip(self.folders, cycle(per_batch), strict=False))
        updates = [count / (devices * update_freq) for count in batches]
        return sum(self.folders) / sum(map(math.ceil, updates) if engine == "fairseq" else updates)

    @property
    def _growth(self) -> tuple[list[float], list[float]]:
        """Some numbers of passes, and their tokens. Once all folders have been read, only the last stage repeats."""
        once, far = sum(self.folders), 1e12
        again = float(np.mean(self.folders[self.repeat_from :])) * len(self.folders) / self.copies
        return [0, self.copies, self.copies + far], [0, once, once + far * again]


def _copies_in(data: TextData) -> int:
    """The --epochs that `run` or `shard` was given. The last release recorded it only with the text shards."""
    output = DataFolder.of(data.folders[0]).outputs[0]
    manifest = output.manifest()
    if manifest is None or len(data.folders) == 1:
        return 1
    places = [data.out, *(Path(output.folder, used.path).parent for used in manifest.inputs[:1])]
    manifests = [manifest, *(one for place in places for one in manifests_in(place).values())]
    return int(next(filter(None, (one.settings.get("epochs") for one in manifests)), 1))


_PASSES_FROM_SCRATCH = 40
_PASSES_FROM_A_MODEL = 10
_CONTINUING: Flags = {"lr": "0.0001", "warmup-updates": "500"}  # a trained model would lose much at the recipe's rate
_PATIENCE = "5"
_RECIPES_WIDTH, _LEAST_WIDTH = 768, 64
# The least number of each in a training, unless that would leave fewer than so many updates between two.
_INTERVALS = {"save-interval-updates": (20, 5), "log-interval": (100, 1)}


@dataclass(frozen=True)
class Budget:
    """What the user asked for, if anything."""

    passes: float | None = None
    tokens: int | None = None

    def __str__(self) -> str:
        return f"--passes {self.passes:g}" if self.passes else f"--tokens {self.tokens}" if self.tokens else ""


def resumed(recipe: Recipe, plan: Plan) -> Recipe:
    """The recipe with the numbers that a save dir began with."""
    flags = _flags_of(plan)
    if recipe.own & {"max-tokens", "batch-size"}:
        del flags["max-tokens"], flags["batch-size"]
    if "save-interval-updates" in recipe.own:
        del flags["validate-interval-updates"]
    return recipe.filled(flags, plan.room_per_update)


@dataclass(frozen=True, kw_only=True)
class Planner:
    data: TextData | PairData
    save_dir: Path
    extent: Extent
    engine: str
    budget: Budget
    embeddings: int
    from_a_model: bool
    resuming: bool
    earlier: Plan | None  # a training that resumes without one keeps the recipe's numbers, which it began with

    def plan(self, recipe: Recipe) -> tuple[Plan, Recipe]:
        """The plan, and the recipe with its numbers."""
        devices, on_cpu = self._hardware(recipe)
        tokens = self.budget.tokens or self.extent.tokens_in(self.budget.passes or self._default_passes)
        stock_updates = recipe.built_in().count("max-update") or 1
        if not self.resuming:
            shrunk = recipe.tokens_per_update * min(1, math.sqrt(tokens / (recipe.tokens_per_update * stock_updates)))
            recipe = _with_rate_for_width(recipe.filled(self._first_flags, max(1, round(shrunk))))
        if self.earlier or not self.resuming:
            recipe = self._with_batch_of(recipe, devices)
        size = BatchSize(recipe.count("max-tokens"), recipe.count("batch-size"), self._widths)
        update_freq = self._update_freq(recipe, devices, on_cpu)
        per_update = self.extent.tokens_per_update(self.engine, size, devices, update_freq)

        updates = recipe.count("total-num-update") or (self.earlier.updates if self.earlier else stock_updates)
        if not self.resuming or str(self.budget) not in ("", self.earlier and self.earlier.asked):
            most = stock_updates if isinstance(self.data, TextData) and not str(self.budget) else math.inf
            wanted = int(min(most, max(1, round(tokens / per_update))))
            updates, last = self._length(recipe, wanted, per_update)
            if str(self.budget) and last != wanted:
                report.warn(f"{self.budget} has no say in the end, since the recipe or a flag after -- gives one.")
        updates, last = self._length(recipe, updates, per_update)
        if not self.resuming or (self.earlier and updates != self.earlier.updates):
            recipe = recipe.filled(self._paced(recipe, updates))

        validating = self.data.has_valid and not recipe.flags.get("disable-validation")
        saving = recipe.value("save-interval-updates", int, 0) or 1000
        same_room = self.earlier and not recipe.own & {"tokens_per_update", "update-freq"}
        plan = Plan(
            command=self.data.command,
            engine=self.engine,
            recipe=self.earlier.recipe if self.earlier else recipe.name,
            parameters=_parameters(recipe.flags, self.embeddings),
            data=os.path.relpath(self.data.out, self.save_dir),
            tokens_per_sample=self.extent.longest if isinstance(self.data, TextData) else None,
            asked=str(self.budget) or (self.earlier.asked if self.earlier else ""),
            held_out=self.data.held_out if isinstance(self.data, PairData) else 0,
            data_tokens=round(self.extent.tokens_in(1)),
            tokens=round(last * per_update),
            passes=round(self.extent.passes_in(last * per_update), 4),
            updates=updates,
            last_update=last,
            learning_rate=recipe.value("lr", _first_number, 0.25),
            warmup_updates=recipe.value("warmup-updates", int, 0),
            devices=devices,
            on_cpu=on_cpu,
            max_tokens=size.tokens,
            batch_size=size.samples,
            update_freq=update_freq,
            room_per_update=recipe.tokens_per_update if same_room else devices * update_freq * recipe.batch_tokens(),
            tokens_per_update=round(per_update),
            widths=size.widths,
            validate_every=(recipe.value("validate-interval-updates", int, 0) or saving) if validating else 0,
            save_every=saving,
            log_every=recipe.value("log-interval", int, 100),
            patience=max(0, recipe.value("patience", int, 0)),
        )
        if "max-update" not in recipe.own or not recipe.flags["max-update"]:
            recipe = recipe.under({"max-update": False if recipe.flags.get("max-epoch") else str(last)})
        return plan, recipe.filled(_flags_of(plan) | {"update-freq": str(update_freq)})

    @property
    def _default_passes(self) -> int:
        return _PASSES_FROM_A_MODEL if self.from_a_model else _PASSES_FROM_SCRATCH

    @property
    def _first_flags(self) -> Flags:
        return {"patience": _PATIENCE} if isinstance(self.data, PairData) else _CONTINUING if self.from_a_model else {}

    @property
    def _widths(self) -> tuple[int, ...]:
        fixed = self.engine == "transformers" and isinstance(self.data, TextData)
        return few_widths(np.concatenate(self.extent.sizes), self.extent.longest) if fixed else ()

    def _hardware(self, recipe: Recipe) -> tuple[int, bool]:
        """The number of processes, and whether they train on the CPU."""
        on_cpu, launched = bool(recipe.flags.get("cpu")), os.environ.get("WORLD_SIZE", "")
        gpus = 0 if on_cpu else local_gpus()
        named = recipe.count("distributed-world-size") if self.engine == "fairseq" else None
        if self.engine == "transformers" and not on_cpu and not gpus:
            import torch

            on_cpu = not torch.cuda.is_available()
        return named or (int(launched) if launched.isdecimal() else gpus) or 1, on_cpu

    def _with_batch_of(self, recipe: Recipe, devices: int) -> Recipe:
        """Lowers one device's batch to its share of an update. It must still hold the longest sample."""
        most = recipe.count("max-tokens")
        if not most or recipe.flags.get("batch-size"):
            return recipe
        share = recipe.tokens_per_update / (devices * recipe.value("update-freq", _first_count, 1))
        step = self.extent.longest if isinstance(self.data, TextData) else 1
        least = min(self.extent.longest, recipe.built_in().batch_tokens())
        return recipe.filled({"max-tokens": str(max(least, min(most, round(share / step) * step)))})

    def _update_freq(self, recipe: Recipe, devices: int, on_cpu: bool) -> int:
        """On a CPU each batch is an update, since larger ones would save no time there."""
        batches = max(1, round(recipe.tokens_per_update / (devices * recipe.batch_tokens())))
        if on_cpu and "tokens_per_update" not in recipe.own:
            batches = self.earlier.update_freq if self.earlier and self.earlier.on_cpu else 1
        return recipe.value("update-freq", _first_count, batches)

    def _length(self, recipe: Recipe, updates: int, per_update: float) -> tuple[int, int]:
        """The schedule's length and the last update. An end of the user's can lengthen the schedule, not shorten it."""
        ends = [recipe.value("max-update", int, 0) if "max-update" in recipe.own else 0]
        ends.append(math.ceil(self.extent.tokens_of_epochs(recipe.value("max-epoch", float, 0.0)) / per_update))
        end = min((one for one in ends if one > 0), default=0)
        own = recipe.count("total-num-update") if "total-num-update" in recipe.own else None
        length = own or max(updates, end)
        return length, end or length

    def _paced(self, recipe: Recipe, updates: int) -> Flags:
        stock, flags = recipe.built_in(), {}
        for name, (times, least) in _INTERVALS.items():
            interval = max(_round_down(updates / times), min(least, updates // 4), 1)
            flags[name] = min(stock.value(name, int, 100), interval)
        if self.earlier:  # its intervals may be the user's own, so they only grow
            flags = {name: max(interval, recipe.value(name, int, 0)) for name, interval in flags.items()}
            flags["validate-interval-updates"] = 0
        else:
            flags["warmup-updates"] = min(recipe.value("warmup-updates", int, 0), math.ceil(updates / 10))
        return {name: str(value) for name, value in flags.items()}


def _with_rate_for_width(recipe: Recipe) -> Recipe:
    """Adam moves each weight by about the rate, so a layer with half as many inputs needs twice the rate."""
    width = architecture.with_defaults(architecture.options_of(recipe.flags)).get("encoder_embed_dim")
    if not isinstance(width, int) or width >= _RECIPES_WIDTH or recipe.flags.get("optimizer") != "adam":
        return recipe
    rate = recipe.value("lr", _first_number, 0.0) * _RECIPES_WIDTH / max(width, _LEAST_WIDTH)
    return recipe.filled({"lr": f"{rate:.3g}"})


def _flags_of(plan: Plan) -> Flags:
    numbers = {
        "total-num-update": plan.updates,
        "warmup-updates": plan.warmup_updates,
        "max-tokens": plan.max_tokens,
        "batch-size": plan.batch_size,
        "validate-interval-updates": plan.validate_every,
        "save-interval-updates": plan.save_every,
        "log-interval": plan.log_every,
        "patience": plan.patience,
    }
    return {"lr": str(plan.learning_rate), **{name: str(value) if value else False for name, value in numbers.items()}}


def _round_down(number: float) -> int:
    """To 1, 2 or 5 times a power of ten."""
    power = 10 ** max(0, math.floor(math.log10(number)))
    return int(max((digit * power for digit in (2, 5) if digit * power <= number), default=power))


def _first_number(text: str) -> float:
    """fairseq takes a list, with a value for each epoch."""
    return float(text.strip("[]()").partition(",")[0])


def _first_count(text: str) -> int:
    return max(1, int(_first_number(text)))


def _parameters(flags: Flags, embeddings: int) -> int | None:
    options = architecture.with_defaults(architecture.options_of(flags))
    if architecture.obstacle(options):
        return None
    width = options["encoder_embed_dim"]
    norm, attention = 2 * width, 4 * width * (width + 1)
    total = embeddings * width
    for side, positions, attentions in zip(architecture.SIDES, architecture.POSITIONS, (1, 2), strict=True):
        inner = options[f"{side}_ffn_embed_dim"]
        layer = attentions * (attention + norm) + 2 * width * inner + inner + width + norm
        total += (options[positions] + 2) * width + options[f"{side}_layers"] * layer
        total += norm * (1 + architecture.is_pre_norm(options))
    return int(total)
