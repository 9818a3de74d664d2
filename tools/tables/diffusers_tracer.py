"""Traces the constructors of diffusers' models, whose arguments are the fields of their config."""

from __future__ import annotations

import inspect
from types import FunctionType, SimpleNamespace
from typing import Any

import diffusers
from expression import ABSENT
from operations import lookup
from tracer import Tracer
from values import INERT, Instance, Native, Store, is_data

# Its wrapper is a closure, so all constructors that it decorates share this code.
_REGISTERING = diffusers.configuration_utils.register_to_config(lambda _: None).__code__
_NO_EFFECT = {"deprecate", "_check_config", "set_processor", "initialize_weights", "init_weights"}


def defaults_of(init: Any) -> dict[str, Any]:
    """A constructor's named parameters. Those without a default are ABSENT."""
    _, *parameters = inspect.signature(init).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    return {one.name: ABSENT if one.default is one.empty else one.default for one in named}


class DiffusersTracer(Tracer):
    # A UNet chooses among some thirty kinds of block, and each is traced.
    max_steps = 4_000_000

    def call(self, callee: Any, args: list[Any], keywords: Any) -> Any:
        if not isinstance(callee, FunctionType) or not callee.__module__.startswith("diffusers"):
            return super().call(callee, args, keywords)
        if callee.__name__ in _NO_EFFECT:
            return None
        if callee.__name__ == "get_activation":
            return INERT
        if callee.__name__.startswith("is_") and is_data([args, keywords], symbolic=False):
            return callee(*args, **keywords)
        if callee is diffusers.ConfigMixin.register_to_config:
            return self._register(args[0], keywords)
        if callee.__code__ is _REGISTERING:
            defaults = defaults_of(callee)
            given = {name: lookup(keywords, name, default) for name, default in defaults.items()}
            self._register(args[0], given | dict(zip(defaults, args[1:], strict=False)))
        return self.run_function(callee, args, keywords)

    def _register(self, model: Instance, fields: dict[str, Any]) -> None:
        if "config" not in model.attributes:
            self.write(model.attributes, "config", Instance(SimpleNamespace, Store()))
        for name, value in fields.items():
            self.write(model.attributes["config"].attributes, name, value)

    def _instance_attribute(self, instance: Instance, name: str) -> Any:
        if instance.cls is SimpleNamespace and name == "get":
            return Native(lambda args, _: lookup(dict(instance.attributes), *args))
        value = super()._instance_attribute(instance, name)
        # A model answers for the fields of its config.
        if value is ABSENT and issubclass(instance.cls, diffusers.ModelMixin) and "config" in instance.attributes:
            return instance.attributes["config"].attributes.get(name, ABSENT)
        return value
