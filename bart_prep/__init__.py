"""From raw text to fairseq-ready data. What is named here is the public API; every other module is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from bart_prep.base.errors import BartPrepError as BartPrepError
    from bart_prep.base.errors import DataError as DataError
    from bart_prep.base.errors import UsageError as UsageError
    from bart_prep.corpus.inspect.inspecting import inspect as inspect
    from bart_prep.corpus.inspect.results import CorpusReport as CorpusReport
    from bart_prep.corpus.shuffle.sharding import shard as shard
    from bart_prep.dataset.check.checking import CheckReport as CheckReport
    from bart_prep.dataset.check.checking import check as check
    from bart_prep.dataset.decoding import decode as decode
    from bart_prep.dataset.encode.encoding import encode as encode
    from bart_prep.dataset.make_dict import make_dict as make_dict
    from bart_prep.dataset.pairs.pairing import pairs as pairs
    from bart_prep.dataset.preprocess.preprocessing import preprocess as preprocess
    from bart_prep.denoising.dataset import DenoisingDataset as DenoisingDataset
    from bart_prep.denoising.dataset import collate as collate
    from bart_prep.model.convert.export import export_hf as export_hf
    from bart_prep.model.resize.extend import extend_model as extend_model
    from bart_prep.model.resize.trimming import trim as trim
    from bart_prep.pipeline.local import run as run
    from bart_prep.pipeline.summary import RunSummary as RunSummary
    from bart_prep.settings.comparing import CompareSettings as CompareSettings
    from bart_prep.settings.encoding import CheckSettings as CheckSettings
    from bart_prep.settings.encoding import EncodeSettings as EncodeSettings
    from bart_prep.settings.extending import ExtendSettings as ExtendSettings
    from bart_prep.settings.filtering import FilterSettings as FilterSettings
    from bart_prep.settings.pairing import PairSettings as PairSettings
    from bart_prep.settings.preprocessing import PreprocessSettings as PreprocessSettings
    from bart_prep.settings.reading import ReadSettings as ReadSettings
    from bart_prep.settings.sharding import ShardSettings as ShardSettings
    from bart_prep.settings.sources import Source as Source
    from bart_prep.settings.training import CountSettings as CountSettings
    from bart_prep.settings.training import TrainSettings as TrainSettings
    from bart_prep.settings.trimming import TrimSettings as TrimSettings
    from bart_prep.tokenizer.compare.comparing import compare as compare
    from bart_prep.tokenizer.compare.metrics import TokenizerMetrics as TokenizerMetrics
    from bart_prep.tokenizer.resize.extending import extend_tokenizer as extend_tokenizer
    from bart_prep.tokenizer.train.counting import count_words as count_words
    from bart_prep.tokenizer.train.training import train_tokenizer as train_tokenizer

# Imported on first use, so that the command line starts without NumPy.
_HOMES = {
    "base.errors": ["BartPrepError", "DataError", "UsageError"],
    "corpus.inspect.inspecting": ["inspect"],
    "corpus.inspect.results": ["CorpusReport"],
    "corpus.shuffle.sharding": ["shard"],
    "dataset.check.checking": ["CheckReport", "check"],
    "dataset.decoding": ["decode"],
    "dataset.encode.encoding": ["encode"],
    "dataset.make_dict": ["make_dict"],
    "dataset.pairs.pairing": ["pairs"],
    "dataset.preprocess.preprocessing": ["preprocess"],
    "denoising.dataset": ["DenoisingDataset", "collate"],
    "model.convert.export": ["export_hf"],
    "model.resize.extend": ["extend_model"],
    "model.resize.trimming": ["trim"],
    "pipeline.local": ["run"],
    "pipeline.summary": ["RunSummary"],
    "settings.comparing": ["CompareSettings"],
    "settings.encoding": ["CheckSettings", "EncodeSettings"],
    "settings.extending": ["ExtendSettings"],
    "settings.filtering": ["FilterSettings"],
    "settings.pairing": ["PairSettings"],
    "settings.preprocessing": ["PreprocessSettings"],
    "settings.reading": ["ReadSettings"],
    "settings.sharding": ["ShardSettings"],
    "settings.sources": ["Source"],
    "settings.training": ["CountSettings", "TrainSettings"],
    "settings.trimming": ["TrimSettings"],
    "tokenizer.compare.comparing": ["compare"],
    "tokenizer.compare.metrics": ["TokenizerMetrics"],
    "tokenizer.resize.extending": ["extend_tokenizer"],
    "tokenizer.train.counting": ["count_words"],
    "tokenizer.train.training": ["train_tokenizer"],
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"bart_prep.{module}"), name)
    raise AttributeError(f"module 'bart_prep' has no attribute {name!r}")
