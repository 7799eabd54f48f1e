# The public API. `__init__.py` reads this file, and imports each name when it is first used.

from .base.errors import BartPrepError as BartPrepError
from .base.errors import DataError as DataError
from .base.errors import UsageError as UsageError
from .cleaning.inspect_results import CorpusReport as CorpusReport
from .cleaning.inspection import inspect as inspect
from .data.check import CheckReport as CheckReport
from .data.check import check as check
from .data.decode import decode as decode
from .data.encode import encode as encode
from .data.make_dict import make_dict as make_dict
from .data.pairs import pairs as pairs
from .data.preprocess import preprocess as preprocess
from .denoising.dataset import DenoisingDataset as DenoisingDataset
from .denoising.dataset import collate as collate
from .model.export import export_hf as export_hf
from .model.extend_model import extend_model as extend_model
from .model.trim_model import trim as trim
from .pipeline.run import RunSummary as RunSummary
from .pipeline.run import run as run
from .settings.corpus_settings import FilterSettings as FilterSettings
from .settings.corpus_settings import ReadSettings as ReadSettings
from .settings.corpus_settings import ShardSettings as ShardSettings
from .settings.corpus_settings import Source as Source
from .settings.data_settings import CheckSettings as CheckSettings
from .settings.data_settings import EncodeSettings as EncodeSettings
from .settings.data_settings import PairSettings as PairSettings
from .settings.data_settings import PreprocessSettings as PreprocessSettings
from .settings.tokenizer_settings import CompareSettings as CompareSettings
from .settings.tokenizer_settings import CountSettings as CountSettings
from .settings.tokenizer_settings import ExtendSettings as ExtendSettings
from .settings.tokenizer_settings import TrainSettings as TrainSettings
from .settings.tokenizer_settings import TrimSettings as TrimSettings
from .shuffle.shards import shard as shard
from .tokenizer.compare import compare as compare
from .tokenizer.compare_metrics import TokenizerMetrics as TokenizerMetrics
from .tokenizer.count_words import count_words as count_words
from .tokenizer.extend_tokenizer import extend_tokenizer as extend_tokenizer
from .tokenizer.train_tokenizer import train_tokenizer as train_tokenizer

__version__: str
