#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor::rules::gguf {

// The GGUF side of the rules of these names.
Check unchecked_format();
Check missing_shard();
Check index_mismatch();
Check config_mismatch();

Check shape_mismatch();

Check unknown_architecture();

Check tokenizer_config();

Check adapter_mismatch();
Check base_mismatch();

}  // namespace ckpt_doctor::rules::gguf
