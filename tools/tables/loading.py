"""What transformers 5 does to a checkpoint's tensors as it loads them: its renames, and what it keeps in float32."""

from __future__ import annotations

from typing import Any

import transformers
from encode import Encoder, row


def loading_rows(model: Any, encoder: Encoder) -> list[str]:
    renames = _renames(model)
    kept = {"float32": model._keep_in_fp32_modules_strict, "float32-for-float16": model._keep_in_fp32_modules}
    return [
        *([row("renames", encoder.share(renames))] if renames else []),
        *(row(kind, *sorted(parts)) for kind, parts in kept.items() if parts),
    ]


def _renames(model: Any) -> list[str]:
    """The loader takes more names than it saves, because its renames cannot all be run backwards."""
    loading = transformers.core_model_loading
    transforms = transformers.conversion_mapping.get_model_conversion_mapping(model, add_legacy=False)
    renamings = [transform for transform in transforms if isinstance(transform, loading.WeightRenaming)]
    # A subclass with its own method is no plain substitution, and the later renames depend on its result.
    if any(type(renaming).rename_source_key is not loading.WeightRenaming.rename_source_key for renaming in renamings):
        return []
    return [_rename(renaming) for renaming in renamings]


def _rename(renaming: Any) -> str:
    sources = renaming.compiled_sources
    # Each source pattern is a named group, and a target's \1 means the first group within the one that matched.
    first_groups = "".join(f"${{{index + 1}}}" for index in sources.groupindex.values())
    scopes = []
    if renaming.scope_prefix is not None:
        scope, base = (f"{part}." if part else "" for part in (renaming.scope_prefix, renaming.base_model_prefix))
        scopes = [base + scope, scope]
    return row(sources.pattern, "|".join(scopes), renaming.target_patterns[0].replace("\\1", first_groups))
