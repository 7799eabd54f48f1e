# mypy: disable-error-code="import-not-found, misc, untyped-decorator, valid-type"
"""fairseq's translation task, with `<s>` and the language tags where the model has them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from fairseq.data import BaseWrapperDataset, LanguagePairDataset
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from .samples import Frame

_NO_LIMIT = 2**30


@dataclass
class BartPairsConfig(TranslationConfig):
    form: str = field(default="TEXT </s>", metadata={"help": "what the encoder reads, such as: TAG TEXT </s>"})
    langs: str = field(default="", metadata={"help": "the model's languages, joined by commas"})
    source_tag: str = field(default="", metadata={"help": "the language whose tag the sources get"})
    target_tag: str = field(default="", metadata={"help": "the language whose tag the targets get"})


class FramedDataset(BaseWrapperDataset):
    """Each stored sequence ends with `</s>`. One that would be longer than `limit` loses the end of its text."""

    def __init__(self, dataset: Any, frame: Frame, limit: int) -> None:
        super().__init__(dataset)
        self.frame, self._room = frame, limit - frame.size

    @property
    def sizes(self) -> Any:
        return np.minimum(np.asarray(self.dataset.sizes) - 1, self._room) + self.frame.size

    def __getitem__(self, index: int) -> Any:
        return torch.from_numpy(self.frame(self.dataset[index].numpy()[:-1][: self._room]))


@register_task("bart_pairs", dataclass=BartPairsConfig)
class BartPairsTask(TranslationTask):
    def __init__(self, cfg: Any, src_dict: Any, tgt_dict: Any) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self._take_form(cfg)

    def _take_form(self, cfg: Any) -> None:
        tags = [f"[{language}]" for language in cfg.langs.split(",") if language]
        for dictionary in (self.src_dict, self.tgt_dict):
            for symbol in [*tags, "<mask>"] if tags else ():
                dictionary.add_symbol(symbol)
        source, target = (self.src_dict.index(f"[{language}]") for language in (cfg.source_tag, cfg.target_tag))
        self.source_frame, self.target_frame = Frame(cfg.form, source), Frame(cfg.form, target, target=True)

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, task_cfg: Any = None, **_: Any) -> None:
        """fairseq-generate passes the checkpoint's `task_cfg`, so it needs none of the task's flags."""
        if hasattr(task_cfg, "form"):
            self._take_form(task_cfg)
        super().load_dataset(split, epoch, combine)
        pairs, cfg = self.datasets[split], self.cfg
        sources = FramedDataset(
            pairs.src, self.source_frame, cfg.max_source_positions if cfg.truncate_source else _NO_LIMIT
        )
        targets = None if pairs.tgt is None else FramedDataset(pairs.tgt, self.target_frame, _NO_LIMIT)
        self.datasets[split] = LanguagePairDataset(
            sources,
            sources.sizes,
            self.src_dict,
            targets,
            None if targets is None else targets.sizes,
            self.tgt_dict,
            left_pad_source=cfg.left_pad_source,
            left_pad_target=cfg.left_pad_target,
            eos=self.target_frame.after[-1],  # which the decoder starts from
            num_buckets=cfg.num_batch_buckets,
            shuffle=pairs.shuffle,
            pad_to_multiple=cfg.required_seq_len_multiple,
        )

    def build_dataset_for_inference(self, src_tokens: Any, src_lengths: Any, constraints: Any = None) -> Any:
        sources = [torch.from_numpy(self.source_frame(ids.numpy()[:-1])) for ids in src_tokens]
        return super().build_dataset_for_inference(sources, list(map(len, sources)), constraints)

    def build_generator(self, models: Any, args: Any, **options: Any) -> Any:
        frame = self.target_frame
        extra = {**(options.pop("extra_gen_cls_kwargs", None) or {}), "eos": frame.after[-1]}
        extra["symbols_to_strip_from_output"] = {*frame.before, *frame.after}
        return super().build_generator(models, args, extra_gen_cls_kwargs=extra, **options)

    def inference_step(self, generator: Any, models: Any, sample: Any, prefix_tokens: Any = None, **more: Any) -> Any:
        if prefix_tokens is None and self.target_frame.before:
            sources = sample["net_input"]["src_tokens"]
            prefix_tokens = sources.new_tensor(self.target_frame.before).repeat(len(sources), 1)
        return super().inference_step(generator, models, sample, prefix_tokens, **more)
