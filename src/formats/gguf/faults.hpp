#pragma once

#include "formats/gguf/model.hpp"

// What llama.cpp refuses, or misreads, in the things that only GGUF has.
namespace ckpt_doctor::gguf {

void note_gaps(const GgufModel& model, FindingList& findings);
void check_name(const WeightSet& set, FindingList& findings);
void check_parts(const WeightSet& set, FindingList& findings);
void check_keys(const GgufModel& model, FindingList& findings);
void note_architecture(const GgufModel& model, FindingList& findings);
void check_types(const GgufModel& model, FindingList& findings);
void check_vocabulary(const GgufModel& model, FindingList& findings);
void check_lora(const GgufModel& lora, FindingList& findings);

}  // namespace ckpt_doctor::gguf
