"""What the zoo writers share: the list of classes, and the loop that saves a folder for each."""

from __future__ import annotations

import shutil
import signal
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import configuration_auto, modeling_auto

HEADS = [
    "CAUSAL_LM",
    "IMAGE_TEXT_TO_TEXT",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "SPEECH_SEQ_2_SEQ",
    "MASKED_LM",
    "SEQUENCE_CLASSIFICATION",
    "IMAGE_CLASSIFICATION",
    "CTC",
]
SECONDS_PER_CLASS = 20


def _give_up(*_: object) -> None:
    raise TimeoutError


def _classes() -> dict[str, str]:
    mappings = [getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES", {}) for head in HEADS]
    pairs = [pair for mapping in mappings for pair in mapping.items()]
    return {name if isinstance(name, str) else name[0]: model_type for model_type, name in reversed(pairs)}


def write_zoo(root: Path, save: Callable[[Any, Any, Path], None]) -> None:
    """Calls `save(model class, config class, folder)` for each class, and skips those for which it raises."""
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    signal.signal(signal.SIGPROF, _give_up)
    root.mkdir(parents=True, exist_ok=True)
    # A run may be stopped and resumed, so a folder joins the zoo only once it is whole.
    draft = Path(f"{root.resolve()}.draft")
    classes = _classes()
    for name, model_type in sorted(classes.items()):
        if (root / name).exists():
            continue
        shutil.rmtree(draft, ignore_errors=True)
        signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_CLASS)
        try:
            save(getattr(transformers, name), configuration_auto.CONFIG_MAPPING[model_type], draft)
            draft.rename(root / name)
        except Exception as error:  # Constructors reject configs with all sorts of exceptions.
            print("skipped", name, repr(error)[:80], flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
    shutil.rmtree(draft, ignore_errors=True)
    kept = sum((root / name).exists() for name in classes)
    print(f"transformers {transformers.__version__}: kept {kept} of {len(classes)}")
