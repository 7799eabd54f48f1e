# mypy: disable-error-code="import-not-found"
"""Makes fairseq load checkpoints without running code from them."""

from __future__ import annotations

import logging
import pickle
import re
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed

from ...model.unpickling import harmless_globals

logger = logging.getLogger(__name__)

_TORCH_VERSION = tuple(map(int, torch.__version__.split(".")[:2]))


def install() -> None:
    """Replaces the two functions through which fairseq calls `torch.load`."""
    stock_load = checkpoint_utils.load_checkpoint_to_cpu
    stock_broadcast = distributed._broadcast_object_slow

    @wraps(stock_load)
    def load_without_code(path: str, *arguments: Any, **keywords: Any) -> Any:
        if _TORCH_VERSION < (2, 6):
            logger.warning(f"fairseq's PyTorch is older than 2.6, so it would run any code that is in {path}.")
            return stock_load(path, *arguments, **keywords)
        try:
            with torch.serialization.safe_globals(harmless_globals()), _patch_torch_load(weights_only=True):
                return stock_load(path, *arguments, **keywords)
        except pickle.UnpicklingError as error:
            refused = re.search(r"GLOBAL ([\w.]+)", str(error))  # PyTorch names the object only in its message
            raise SystemExit(
                f"Error: {path} asks to run {refused[1] if refused else 'something unknown'}, and bart-prep runs no "
                "code from a checkpoint. Use another checkpoint."
            ) from None

    @wraps(stock_broadcast)
    def broadcast_any_object(*arguments: Any, **keywords: Any) -> Any:
        """Lets the first process send the others what it has loaded. It pickled that itself, so it is trusted."""
        with _patch_torch_load(weights_only=False):
            return stock_broadcast(*arguments, **keywords)

    checkpoint_utils.load_checkpoint_to_cpu = load_without_code
    distributed._broadcast_object_slow = broadcast_any_object


def _patch_torch_load(*, weights_only: bool) -> Any:
    """Returns a context in which `torch.load` has this default."""
    return patch.object(torch, "load", partial(torch.load, weights_only=weights_only))
