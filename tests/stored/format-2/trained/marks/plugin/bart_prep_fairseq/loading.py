# mypy: disable-error-code="import-not-found"
"""Has fairseq load checkpoints without running code from them."""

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

from .unpickling import harmless_globals

logger = logging.getLogger(__name__)

_CAN_REFUSE = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 6)


def install() -> None:
    load, broadcast = checkpoint_utils.load_checkpoint_to_cpu, distributed._broadcast_object_slow

    @wraps(load)
    def safely(path: str, *arguments: Any, **keywords: Any) -> Any:
        if not _CAN_REFUSE:
            logger.warning(f"fairseq's PyTorch is older than 2.6, so it would run any code that is in {path}.")
            return load(path, *arguments, **keywords)
        try:
            with torch.serialization.safe_globals(harmless_globals()), _loading(weights_only=True):
                return load(path, *arguments, **keywords)
        except pickle.UnpicklingError as error:
            wanted = re.search(r"GLOBAL ([\w.]+)", str(error))
            raise SystemExit(
                f"Error: {path} asks to run {wanted[1] if wanted else 'something unknown'}, and bart-prep runs no code "
                "from a checkpoint. Use another checkpoint."
            ) from None

    @wraps(broadcast)
    def trusting(*arguments: Any, **keywords: Any) -> Any:
        """The first process sends the others what it has loaded, as objects of its own."""
        with _loading(weights_only=False):
            return broadcast(*arguments, **keywords)

    checkpoint_utils.load_checkpoint_to_cpu, distributed._broadcast_object_slow = safely, trusting


def _loading(*, weights_only: bool) -> Any:
    return patch.object(torch, "load", partial(torch.load, weights_only=weights_only))
