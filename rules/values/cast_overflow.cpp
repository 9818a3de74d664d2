#include "analysis/context/comparisons.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::cast_overflow {
namespace {

// Reading a value that overflows throws a DataFault, which is reported under this rule's name.
void check(const Context& context, Findings& /*findings*/) { surveys_of(context); }

}  // namespace

Rule rule() {
  return {
      .name = "cast-overflow",
      .stage = Stage::values,
      .summary = "A value is too large for the dtype that a cast or a consolidation would write.",
      .explanation =
          "float16 ends at 65,504, and a larger weight would become infinite. This shows when the values "
          "are read: during the repair, which then writes nothing, or for rank files under `--deep`.",
      .cause =
          "The config or `--dtype` asks for float16 for a model that was trained with a wider range. Pass "
          "`--dtype bfloat16` or `--dtype float32`.",
      .check = check,
      .reports = ThrownFault{DataFault::Kind::overflow, "pass --dtype float32 or --dtype bfloat16"},
  };
}

}  // namespace ckpt_doctor::rules::cast_overflow
