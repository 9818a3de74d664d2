"""Validates JSON files against a JSON Schema."""

import argparse
import json
import sys
from pathlib import Path

from jsonschema.validators import validator_for


def close(node: object) -> None:
    """Forbids the fields that a schema does not describe, at every depth."""
    if isinstance(node, dict):
        for child in node.values():
            close(child)
        if "properties" in node:
            node["additionalProperties"] = False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--closed", action="store_true", help="also refuse fields that the schema does not describe")
    parser.add_argument("schema", type=Path)
    parser.add_argument("reports", type=Path, nargs="+")
    arguments = parser.parse_args()

    schema = json.loads(arguments.schema.read_bytes())
    if arguments.closed:
        close(schema)
    validator = validator_for(schema)
    validator.check_schema(schema)
    status = 0
    for report in arguments.reports:
        for error in validator(schema).iter_errors(json.loads(report.read_bytes())):
            print(f"{report}: {error.json_path}: {error.message}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
