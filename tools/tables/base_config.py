"""What the base class of all configs does on construction, which is too dynamic to trace."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from types import CodeType, FunctionType
from typing import Any, cast

import operations
import transformers
from expression import ABSENT, UNKNOWN, Expr
from objects import EXTRA, BaseConfig, Objects, class_member
from operations import lookup, present
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from values import (
    Instance,
    apply,
    lift,
)

_NEWER_LAYER_TYPES: dict[str, str] = getattr(transformers.configuration_utils, "_LEGACY_LAYER_TYPE_REMAP", {})


def fill_dataclass(tracer: Objects, config: Instance, keywords: Any) -> None:
    fields = dataclasses.fields(config.cls)
    for field in fields:
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        tracer.with_attribute(config, field.name, lookup(keywords, field.name, default))
    rest = operations.without(keywords, [field.name for field in fields])
    tracer.call(tracer.attribute(config, "__post_init__"), [], rest)


def finish_config(tracer: Objects, config: Instance, keywords: Any) -> None:
    """What the base class of all configs does: any keyword that is left becomes an attribute."""
    own = config.attributes
    for name, spec in getattr(config.cls, "sub_configs_defaults", {}).items():
        # Backbones may come from timm or the Hub.
        nested = UNKNOWN if name == "backbone_config" else _trace_nested(tracer, tracer.attribute(config, name), spec)
        tracer.with_attribute(config, name, nested)
    aliases = class_member(config.cls, "attribute_map")
    labels = lookup(keywords, "id2label", own.get("id2label"))
    stated = lookup(keywords, "num_labels", own.get(aliases.get("num_labels", "num_labels")))
    if not dataclasses.is_dataclass(BaseConfig):
        for name, default in vars(BaseConfig()).items():
            tracer.with_attribute(config, name, default)
    named = [name for name in own if not name.startswith("<")]
    for name in dict.fromkeys([*named, *aliases.values(), *aliases, *_keys_put(lift(keywords))]):
        if present(lookup(keywords, name, ABSENT)) is not False:
            old = own.get(aliases.get(name, name), ABSENT)
            tracer.with_attribute(config, name, lookup(keywords, name, old))
    if "num_labels" not in aliases:
        count = apply("if", labels, apply("len", labels), apply("if", apply("==", stated, None), 2, stated))
        # The versions disagree on which wins when both are given.
        agree = apply("==", lookup(keywords, "num_labels", count), count)
        tracer.write(own, "num_labels", apply("if", agree, count, UNKNOWN))
    if _NEWER_LAYER_TYPES and (kinds := aliases.get("layer_types", "layer_types")) in own:
        tracer.write(own, kinds, tracer.run_function(cast(FunctionType, _renamed_layer_types), [own[kinds]], {}))
    if "rope_parameters" in own:
        tracer.write(own, "rope_parameters", UNKNOWN)
    tracer.write(own, EXTRA, keywords)


def _renamed_layer_types(kinds: list[str] | None) -> list[str] | None:
    """Traced, and never run."""
    return [_NEWER_LAYER_TYPES.get(kind, kind) for kind in kinds] if kinds else kinds


def _trace_nested(tracer: Objects, given: Any, spec: Any) -> Any:
    own_class = spec.config_class if issubclass(spec.config_class, BaseConfig) else None
    arguments = [given, own_class, spec.model_type, copy.deepcopy(spec.init_kwargs), spec.optional]
    return tracer.run_function(cast(FunctionType, _nested), arguments, {})


def _nested(given: Any, own_class: Any, model_type: str, defaults: dict[str, Any], is_optional: bool) -> Any:
    """Traced, and never run: the config that an entry of `sub_configs_defaults` makes of what the file gives."""
    if isinstance(given, dict):
        if own_class is None:
            return CONFIG_MAPPING[given.get("model_type", model_type)](**given)
        return own_class(**given)
    if given is None and not is_optional:
        if own_class is None:
            return CONFIG_MAPPING[model_type](**defaults)
        return own_class(**defaults)
    return given


def is_generated(function: FunctionType) -> bool:
    code: CodeType = inspect.unwrap(function).__code__
    return code.co_filename.startswith("<") or code.co_filename == inspect.getfile(BaseConfig)


def _keys_put(mapping: Expr) -> list[str]:
    if mapping.op == "dict":
        return [key.value for key in mapping.args[::2]]
    if mapping.op == "if":
        return _keys_put(mapping.args[1]) + _keys_put(mapping.args[2])
    if mapping.op not in ("put", "without"):
        return []
    return _keys_put(mapping.args[0]) + [key.value for key in mapping.args[1:2] if isinstance(key.value, str)]
