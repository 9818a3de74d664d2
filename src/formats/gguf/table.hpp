#pragma once

#include <map>

#include "formats/gguf/model.hpp"

namespace ckpt_doctor::gguf {

// rules/data/gguf_models.json. docs/reference/gguf.md describes it.
const Json& model_table();
bool is_in_table(const char* list, const std::string& name);

// The parts of the table that make up an architecture; empty for one that it lacks.
std::vector<const Json*> parts_of(const std::string& architecture);

// How a model's keys differ from those of one object of the table. Each is a clause.
Strings faults_of_keys(const GgufModel& model, const Json& keys);

}  // namespace ckpt_doctor::gguf
