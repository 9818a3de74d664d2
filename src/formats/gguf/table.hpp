#pragma once

#include <map>

#include "formats/gguf/model.hpp"

namespace ckpt_doctor::gguf {

// rules/data/gguf_models.json. docs/reference/gguf.md describes it.
const Json& model_table();
bool is_in_table(const char* list, const std::string& name);

// The parts of the table that make up an architecture; empty for one that it lacks.
std::vector<const Json*> parts_of(const std::string& architecture);

// Reports how a model's keys differ from those of one object of the table.
void compare_keys(const GgufModel& model, const Json& keys, FindingList& findings);

}  // namespace ckpt_doctor::gguf
