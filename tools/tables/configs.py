"""Derives, for each config class, its attributes as expressions of what config.json holds."""

from __future__ import annotations

from typing import Any

from evaluate import Config, Schema
from expression import ABSENT, RAW, UNKNOWN, Expr, make
from interpreter import CANNOT_FOLLOW
from objects import BaseConfig
from tracer import Tracer
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from values import is_data, lift


class ConfigCatalog:
    def __init__(self) -> None:
        self.classes: dict[str, Any] = {}
        self._schemas: dict[str, Schema] = {}

    def instance(self, cls: Any, raw: dict[str, Any]) -> Config:
        self.classes.setdefault(cls.__name__, cls)
        return Config(self, cls.__name__, raw)

    def class_of_type(self, model_type: str) -> str:
        return self.instance(CONFIG_MAPPING[model_type], {}).class_name

    def schema(self, class_name: str) -> Schema:
        if class_name not in self._schemas:
            # The tracer may ask about this very class, to learn the classes of nested configs.
            self._schemas[class_name] = Schema({}, {})
            try:
                schema = self._derive(self.classes[class_name])
            finally:
                del self._schemas[class_name]
            self._schemas[class_name] = schema
        return self._schemas[class_name]

    def _derive(self, cls: Any) -> Schema:
        tracer = Tracer(self.instance(cls, {}), self.classes)
        config = tracer.instantiate(cls, [], RAW)
        aliases = {alias: name for alias, name in cls.attribute_map.items() if alias != name}
        fields: dict[str, Expr] = {}
        for name in [*config.attributes, *_class_attributes(cls)]:
            if name.startswith("<") or name in aliases:
                continue
            try:
                fields[name] = lift(tracer.attribute(config, name))
            except CANNOT_FOLLOW:
                fields[name] = UNKNOWN
        # A field that the table leaves out is read straight from the file.
        fields = {name: value for name, value in fields.items() if value is not make("get", RAW, lift(name), ABSENT)}
        return Schema(fields, aliases)


def _class_attributes(cls: Any) -> list[str]:
    own = [base for base in cls.__mro__ if base not in BaseConfig.__mro__]
    return [
        name
        for base in own
        for name, member in vars(base).items()
        if not name.startswith("__") and (isinstance(member, property) or is_data(member))
    ]
