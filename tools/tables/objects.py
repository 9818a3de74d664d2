"""Reads and writes the attributes and items of traced objects."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import operations
import transformers
from evaluate import Config, EvaluationError, Evaluator
from expression import ABSENT, UNKNOWN, Expr
from functions import count_of, torch_function
from interpreter import Interpreter
from operations import lookup, or_default, present
from transformers.activations import ACT2CLS, ACT2FN
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from values import (
    INERT,
    OPAQUE,
    Choice,
    Container,
    Delegate,
    Instance,
    LayerConfig,
    Named,
    Native,
    Tensor,
    UnsupportedError,
    apply,
    is_data,
    is_flat,
    lift,
    lower,
)

BaseConfig: Any = transformers.PretrainedConfig
BaseModel: Any = transformers.PreTrainedModel
# The attribute under which a config keeps the keywords that its class does not name.
EXTRA = "<extra>"


@functools.cache
def _activations_with_tensors() -> list[str]:
    return sorted(name for name in ACT2CLS if ACT2FN[name].state_dict())


def class_member(cls: type, name: str, after: type | None = None) -> Any:
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next((vars(base)[name] for base in bases if name in vars(base)), ABSENT)


def _overrides(view: LayerConfig) -> Any:
    """Code keys the layers by number, and files by that number padded with zeros."""
    layers = apply("or", apply("get", view.config, "per_layer_config", None), {})
    found: Any = {}
    for key in (*(apply("+", zeros, apply("str", view.layer)) for zeros in ("00", "0", "")), view.layer):
        found = apply("get", layers, key, found)
    return found


class Objects(Interpreter):
    def __init__(self, example: Config, config_classes: dict[str, Any]) -> None:
        """`example` settles the classes of nested configs. Classes that the code uses are added to `config_classes`."""
        super().__init__()
        self._example = Evaluator(example)
        self._config_classes = config_classes

    def _class_of(self, config: Any) -> Any:
        try:
            value = self._example.evaluate(lift(config))
        except EvaluationError:
            return None
        if not isinstance(value, Config):
            return None
        return self._config_classes.get(value.class_name)

    def attribute(self, holder: Any, name: str) -> Any:
        value = self._optional_attribute(holder, name, required=True)
        if value is ABSENT:
            raise UnsupportedError(f"no attribute {name}")
        return value

    def _optional_attribute(self, holder: Any, name: str, required: bool = False) -> Any:
        if isinstance(holder, Choice):
            return self.split(holder, lambda side: self._optional_attribute(side, name, required))
        if holder is OPAQUE or holder is INERT or isinstance(holder, Delegate):
            return holder.config if isinstance(holder, Delegate) and name == "config" else OPAQUE
        if isinstance(holder, Instance):
            return self._instance_attribute(holder, name)
        if isinstance(holder, LayerConfig):
            return lookup(_overrides(holder), name, self._config_attribute(holder.config, name, required=False))
        if isinstance(holder, Tensor):
            if name in ("shape", "data", "dtype", "device"):
                return {"shape": lower(holder.shape), "data": Tensor(holder.shape)}.get(name, UNKNOWN)
            return Native(lambda args, keywords: torch_function(name, [holder, *args], keywords))
        if isinstance(holder, Container):
            return next((i.value for i in holder.items if isinstance(i, Named) and i.name == name), ABSENT)
        if holder is ABSENT:
            return ABSENT
        if isinstance(holder, Expr | dict | list) and (method := self._data_method(holder, name)):
            return Native(lambda args, _: method(*args))
        if isinstance(holder, Expr):
            return self._config_attribute(holder, name, required)
        return getattr(holder, name, ABSENT)

    def _data_method(self, holder: Any, name: str) -> Callable[..., Any] | None:
        methods: dict[str, Callable[..., Any]] = {
            "get": lambda *args: lookup(holder, *args),
            "copy": lambda: holder,
            "count": lambda wanted: count_of(holder, wanted),
            "lower": lambda: apply("lower", holder),
            "strip": lambda: apply("strip", holder),
            "split": lambda separator: apply("split", holder, separator),
            "startswith": lambda start: apply("==", apply("slice", holder, None, len(start), None), start),
        }
        if isinstance(holder, dict):
            methods["items"] = lambda: [list(pair) for pair in holder.items()]
            methods["keys"] = lambda: list(holder)
            methods["values"] = lambda: list(holder.values())
        elif name == "to_dict":
            return lambda: apply("fields", holder)
        elif name in ("items", "keys", "values"):
            return lambda: UNKNOWN
        return methods.get(name)

    def _config_attribute(self, config: Expr, name: str, required: bool) -> Any:
        cls = self._class_of(config) if config.op == "put" or not name.endswith("size") else None
        if name == "__class__":
            return cls or OPAQUE
        if name == "per_layer_config":
            return LayerConfig(config)
        if name == "_attn_implementation":
            return "eager"  # Every implementation has the same tensors.
        if name == "get_text_config":
            nested = [key for key in ("decoder", "text_config") if key in getattr(cls, "sub_configs", {})]
            if class_member(cls or BaseConfig, name) is class_member(BaseConfig, name):
                return Native(lambda *_: apply("get", config, nested[0]) if nested else config)
        if cls and isinstance(class_member(cls, name), FunctionType | staticmethod | classmethod):
            return self._bind(class_member(cls, name), config, cls)
        if cls and config.op == "put":
            name = cls.attribute_map.get(name, name)
        return apply("get", config, name) if required else apply("get", config, name, ABSENT)

    def _instance_attribute(self, instance: Instance, name: str) -> Any:
        if name == "__class__":
            return instance.cls
        is_config = issubclass(instance.cls, BaseConfig)
        if is_config:
            name = class_member(instance.cls, "attribute_map").get(name, name)
        own = self.narrow(instance.attributes.get(name, ABSENT))
        if present(own) is True:
            return own
        inherited = self._bind(class_member(instance.cls, name), instance, instance.cls)
        if EXTRA in instance.attributes and is_data(inherited):
            inherited = lookup(instance.attributes[EXTRA], name, inherited)
        return own if inherited is ABSENT else or_default(own, inherited)

    def _bind(self, member: Any, receiver: Any, cls: type) -> Any:
        if isinstance(member, property | functools.cached_property):
            return self.call(member.fget if isinstance(member, property) else member.func, [receiver], {})
        if isinstance(member, staticmethod):
            return member.__func__
        if isinstance(member, classmethod):
            return MethodType(member.__func__, cls)
        if isinstance(member, FunctionType):
            return Native(lambda args, keywords: self.call(member, [receiver, *args], keywords))
        return member

    def inherited(self, instance: Any, after: type, name: str) -> Any:
        member = class_member(instance.cls, name, after)
        if member is object.__init__:
            return Native(lambda *_: None)
        return self._bind(member, instance, instance.cls)

    def with_attribute(self, holder: Any, name: Any, value: Any) -> Any:
        if isinstance(holder, Container) or (isinstance(holder, Instance) and isinstance(name, Expr)):
            return operations.with_item(self, holder, name, value)
        if isinstance(holder, Expr):
            cls = self._class_of(holder)
            if isinstance(name, str) and name.startswith("_attn"):
                return holder
            return apply("put", holder, cls.attribute_map.get(name, name) if cls else name, value)
        if isinstance(holder, Instance):
            if issubclass(holder.cls, BaseConfig):
                name = class_member(holder.cls, "attribute_map").get(name, name)
            member = class_member(holder.cls, name)
            if isinstance(member, property) and member is not class_member(BaseConfig, name):
                if member.fset:
                    self.call(member.fset, [holder, value], {})
            else:
                self.write(holder.attributes, name, value)
        return holder

    def subscript(self, holder: Any, key: Any) -> Any:
        if isinstance(holder, Choice):
            return self.split(holder, lambda side: self.subscript(side, key))
        if holder is OPAQUE or key is OPAQUE:
            return OPAQUE
        if isinstance(holder, Tensor):
            return Tensor()
        if isinstance(holder, LayerConfig):
            return LayerConfig(holder.config, key)
        if holder is CONFIG_MAPPING and isinstance(key, Expr):
            return Native(lambda _, keywords: apply("config", apply("typed", key), keywords))
        if holder is ACT2FN or holder is ACT2CLS:
            module = self.branch(apply("in", key, _activations_with_tensors()), lambda: OPAQUE, lambda: INERT)
            return module if holder is ACT2FN else Native(lambda *_: module)
        if isinstance(holder, Container):
            return self.attribute(holder, key) if isinstance(key, str) else self.subscript(holder.items, key)
        if isinstance(key, slice):
            bounds = [key.start, key.stop, key.step]
            if (is_flat(holder) or isinstance(holder, str)) and is_data(bounds, symbolic=False):
                return holder[key]
            return apply("slice", holder, *bounds) if is_data(holder) else OPAQUE
        if (
            not isinstance(key, Expr)
            and not isinstance(holder, Expr)
            and (is_flat(holder) or not isinstance(holder, list))
        ):
            return holder[key]
        if is_data(holder):
            return apply("get", holder, key)
        options = dict(enumerate(holder)) if is_flat(holder) else holder
        if not isinstance(options, dict):
            return OPAQUE
        # Python raises on any other key, so the first entry can stand for those too.
        return lookup(options, key, next(iter(options.values())))
