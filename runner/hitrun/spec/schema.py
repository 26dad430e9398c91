"""The JSON Schema of a spec, from the shapes that validate it."""

from __future__ import annotations

from typing import Any

from hitrun.spec import grammar
from hitrun.spec.shapes import Record, Schema, Shape


def json_schema(*, suite_file: bool = False) -> Schema:
    names: dict[Shape, str] = {}
    definitions: Schema = {}

    def define(shape: Shape) -> Schema:
        """Any value may also be keyed by platform, be an expression, or be null."""
        if shape not in names:
            names[shape] = f"value{len(names)}"
            keyed = {key: define(shape) for key in ("amd", "nvidia", "all")}
            definitions[names[shape]] = {
                "anyOf": [
                    resolve(shape.describe()),
                    {"type": "object", "properties": keyed, "additionalProperties": False, "minProperties": 1},
                    {"type": "string", "pattern": r"\{\{"},
                    {"type": "null"},
                ]
            }
        return {"$ref": f"#/definitions/{names[shape]}"}

    def resolve(part: Any) -> Any:
        if isinstance(part, Shape):
            return define(part)
        if isinstance(part, dict):
            return {key: resolve(value) for key, value in part.items()}
        return [resolve(item) for item in part] if isinstance(part, list) else part

    top: Record = grammar.SUITE if suite_file else grammar.SPEC
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "hitrun.yaml" if suite_file else "hitrun spec",
        **resolve(top.describe()),
        "patternProperties": {"^x-": {"description": "Free, for YAML anchors."}},
        "definitions": definitions,
    }
