"""The values that the C++ evaluator is tested against are those that Python computes."""

import json
import math
import unittest
from pathlib import Path

EXPRESSIONS = json.loads((Path(__file__).parents[2] / "unit" / "expressions.json").read_text())


class Expressions(unittest.TestCase):
    def test_python_computes_each_value(self):
        names = {"math": math, "raw": EXPRESSIONS["config"], **EXPRESSIONS["config"]}
        for case in EXPRESSIONS["cases"]:
            with self.subTest(case["python"]):
                self.assertEqual(json.dumps(eval(case["python"], names)), json.dumps(case["value"]))
