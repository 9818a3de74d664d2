"""Traces the constructors of transformers' configs and models: what each kind of call does."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import itertools
from types import FunctionType, MethodType
from typing import Any

import operations
import torch
import transformers
from base_config import fill_dataclass, finish_config, is_generated
from expression import ABSENT, UNKNOWN, Expr, make
from functions import FUNCTIONS, json_kinds, torch_function
from modules import buffer, container, weight_norm
from objects import BaseConfig, BaseModel, Objects
from operations import CHILDREN, lookup, or_default, present
from torch import nn
from transformers.models.auto.auto_factory import _BaseAutoModelClass
from values import (
    OPAQUE,
    Choice,
    Container,
    Delegate,
    Instance,
    Native,
    RejectedError,
    Store,
    Tensor,
    UnsupportedError,
    apply,
    choose,
    is_data,
    lift,
)

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict, nn.Sequential)
_WEIGHT_NORMS = (nn.utils.weight_norm, nn.utils.parametrizations.weight_norm)
# These fill, freeze or check tensors, but add and remove none. Ties are observed on real models instead.
_NO_EFFECT = {"post_init", "init_weights", "_init_weights", "tie_weights", "apply", "requires_backends"}
_NO_EFFECT |= {"reset_parameters", "_reset_parameters", "rope_config_validation", "layer_type_validation"}
_NO_EFFECT |= {"_register_load_state_dict_pre_hook", "register_load_state_dict_pre_hook", "_freeze_parameters"}
_NO_EFFECT |= {"standardize_rope_params", "validate_rope"}


class Tracer(Objects):
    def call(self, callee: Any, args: list[Any], keywords: Any) -> Any:
        if isinstance(callee, Choice):
            return self.split(callee, lambda side: self.call(side, args, keywords))
        if isinstance(callee, Native):
            return callee.run(args, keywords)
        if callee is None or callee is ABSENT:
            raise RejectedError
        if callee is OPAQUE or isinstance(callee, Expr | Instance):
            return OPAQUE
        if isinstance(callee, functools.partial):
            return self.call(callee.func, [*callee.args, *args], operations.merged(callee.keywords, keywords))
        if isinstance(callee, MethodType):
            return self._call_method(callee, args, keywords)
        if callee in (getattr, hasattr, isinstance, type, copy.deepcopy, functools.partial):
            return self._reflect(callee, args, keywords)
        name, module = getattr(callee, "__name__", ""), getattr(callee, "__module__", None) or ""
        if name in _NO_EFFECT:
            return None
        if name == "consolidate_backbone_kwargs_to_config":  # Backbones may come from timm or the Hub.
            return [UNKNOWN, keywords]
        if name == "new_init" and module.startswith("kernels"):  # It only registers functions beside the real one.
            return self.call(inspect.getclosurevars(callee).nonlocals["orig_init"], args, keywords)
        if name == "load_backbone":
            return OPAQUE
        if isinstance(callee, type) and issubclass(callee, nn.Module | BaseConfig | nn.Parameter):
            return self._construct(callee, args, keywords)
        if callee in _WEIGHT_NORMS:
            axis, is_parametrized = lookup(keywords, "dim", 0), callee is not nn.utils.weight_norm
            return self.split(args[0], lambda layer: weight_norm(self, layer, axis, is_parametrized))
        if name == "Buffer":
            return buffer(args[0], lookup(keywords, "persistent", True))
        if isinstance(callee, FunctionType) and module.startswith(("transformers", "torch.nn.modules")):
            return self._call_function(callee, args, keywords)
        if module.startswith("torch"):
            return torch_function(name, args, keywords)
        if is_data([args, keywords], symbolic=False) and not module.startswith("transformers"):
            result = callee(*args, **keywords)
            return list(result) if isinstance(result, zip | enumerate | reversed | itertools.repeat) else _plain(result)
        if callee in FUNCTIONS:
            return FUNCTIONS[callee](*args, **keywords)
        if callee is inspect.signature or name == "fields":
            return callee(*args)
        raise UnsupportedError(f"call of {name}")

    def _call_method(self, method: MethodType, args: list[Any], keywords: Any) -> Any:
        owner, name = method.__self__, method.__name__
        if isinstance(owner, type) and issubclass(owner, _BaseAutoModelClass) and name == "from_config":
            return self._delegate(owner, args[0] if args else keywords["config"])
        if name == "from_pretrained":
            return OPAQUE
        if name == "_from_config":
            rest = operations.without(keywords, ["dtype", "torch_dtype", "attn_implementation"])
            return self.call(owner, args, rest)
        if owner is transformers.AutoConfig and name == "for_model":
            model_type = args[0] if args else lookup(keywords, "model_type")
            return apply("config", apply("typed", model_type), keywords)
        if name == "from_dict":
            return self.call(owner, [], args[0])
        if not isinstance(owner, type) and not type(owner).__module__.startswith("transformers"):
            return method(*args)
        return self.call(method.__func__, [owner, *args], keywords)

    def _delegate(self, auto_class: Any, config: Any) -> Any:
        """The usual model is traced in place, where its owner's renames and changes apply to it exactly."""
        other = Delegate(auto_class.__name__, lift(config))
        usual = self._class_of(config)
        if usual is None or usual not in auto_class._model_mapping:
            return other
        model = auto_class._model_mapping[usual]
        model = self.call(model[0] if isinstance(model, tuple) else model, [config], {})
        return choose(make("==", make("class", lift(config)), lift(usual.__name__)), model, other)

    def _call_function(self, function: FunctionType, args: list[Any], keywords: Any) -> Any:
        name = function.__name__
        if function is nn.Module.__init__:
            return None
        if function is BaseModel.__init__:
            return self.write(args[0].attributes, "config", args[1] if args[1:] else keywords["config"])
        if function in (BaseConfig.__init__, getattr(BaseConfig, "__post_init__", None)):
            return finish_config(self, args[0], keywords)
        if function is BaseConfig.to_dict and isinstance(args[0], Instance):
            return {key: value for key, value in args[0].attributes.items() if is_data(value) and key[0] != "<"}
        if name == "__init__" and dataclasses.is_dataclass(args[0].cls) and is_generated(function):
            return fill_dataclass(self, args[0], keywords)
        if function is nn.Module.register_buffer:
            given = dict(zip(("self", "name", "tensor", "persistent"), args, strict=False)) | keywords
            return self.with_attribute(args[0], given["name"], buffer(given["tensor"], given.get("persistent", True)))
        if function in (nn.Module.register_parameter, nn.Module.add_module):
            return self.with_attribute(*args, *keywords.values())
        if function.__qualname__.split(".")[0] in (cls.__name__ for cls in _CONTAINERS):
            held = args[0].attributes[CHILDREN]
            if name == "__init__":
                filled = container(function is nn.Sequential.__init__, args[1:], keywords)
            else:
                filled = operations.mutated(self, held, name, args[1:], keywords)
            return self.write(args[0].attributes, CHILDREN, filled)
        if function.__module__ == nn.Module.__module__:
            return args[0] if name in ("to", "float", "eval", "requires_grad_") else UNKNOWN
        if name.startswith("is_") and not args and not keywords:
            return function()
        return self.run_function(function, args, keywords)

    def _construct(self, cls: Any, args: list[Any], keywords: Any) -> Any:
        if cls is nn.Parameter:
            data = args[0] if args else keywords["data"]
            return self.split(data, lambda side: Tensor(side.shape if isinstance(side, Tensor) else UNKNOWN, True))
        if issubclass(cls, BaseConfig):
            self._config_classes.setdefault(cls.__name__, cls)
            return apply("config", cls.__name__, keywords)
        if cls in _CONTAINERS:
            return container(cls is nn.Sequential, args, keywords)
        if issubclass(cls, nn.RNNBase):
            return OPAQUE
        return self.instantiate(cls, args, keywords)

    def instantiate(self, cls: Any, args: list[Any], keywords: Any) -> Instance:
        instance = Instance(cls, Store())
        instance.attributes[CHILDREN] = Container([])
        self.call(cls.__init__, [instance, *args], keywords)
        return instance

    def _reflect(self, function: Any, args: list[Any], keywords: Any) -> Any:
        subject = args[0]
        if function is functools.partial:
            return Native(lambda more, words: self.call(subject, args[1:] + more, operations.merged(keywords, words)))
        if function is copy.deepcopy:
            return subject
        if function is type:
            return self.attribute(subject, "__class__")
        if function is isinstance:
            classes = list(args[1]) if isinstance(args[1], list | tuple) else [args[1]]
            return self.split(subject, lambda side: _is_instance(side, classes))
        if isinstance(args[1], Expr):
            return apply("get" if function is getattr else "has", *args) if isinstance(subject, Expr) else OPAQUE
        if function is getattr and len(args) == 2:
            return self.attribute(*args)
        value = self._optional_attribute(subject, args[1])
        if function is hasattr:
            return UNKNOWN if value is OPAQUE else present(value)
        if isinstance(value, Expr) and value.op == "get" and value.args[2:] == (ABSENT,) and is_data(args[2]):
            return apply("get", *value.args[:2], args[2])
        return or_default(value, args[2])


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's."""
    return value.item() if type(value).__module__ == "numpy" and value.ndim == 0 else value


def _is_instance(value: Any, classes: list[Any]) -> Any:
    if value is OPAQUE:
        return UNKNOWN
    if isinstance(value, Expr):
        return apply("isa", value, json_kinds(classes))
    stand_ins = {Tensor: torch.Tensor, Container: nn.ModuleList}
    cls = value.cls if isinstance(value, Instance) else stand_ins.get(type(value), type(value))
    return issubclass(cls, tuple(classes)) or (cls is list and tuple in classes)
