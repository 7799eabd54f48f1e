"""`--from MODEL`: the model that a training starts from."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Start:
    name: str
    model: Any  # None when the training resumes
