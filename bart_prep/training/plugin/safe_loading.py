# mypy: disable-error-code="import-not-found"
"""Makes fairseq load checkpoints without running code from them."""

from __future__ import annotations

import logging
import pickle
import re
from functools import partial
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
    checkpoint_utils.load_checkpoint_to_cpu = partial(_load_without_code, checkpoint_utils.load_checkpoint_to_cpu)
    # The first process sends the others what it has loaded. It pickled that itself, so it is trusted.
    allow_any_object = _patch_torch_load(weights_only=False)
    distributed._broadcast_object_slow = allow_any_object(distributed._broadcast_object_slow)


def _load_without_code(stock_load: Any, path: str, *arguments: Any, **keywords: Any) -> Any:
    """Calls fairseq's loader, and lets it unpickle only tensors, plain values and the `harmless_globals`."""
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


def _patch_torch_load(*, weights_only: bool) -> Any:
    """Returns a context, or a decorator, within which `torch.load` has this default."""
    return patch.object(torch, "load", partial(torch.load, weights_only=weights_only))
