#pragma once

#include "ranks/dcp/chunks.hpp"

namespace ckpt_doctor {

// Safetensors files of ranks keep each chunk's origin in their metadata.
bool has_chunk_origins(const WeightFile& file);

// By tensor name. Throws FormatError.
std::map<std::string, Chunk> chunks_of(const WeightFile& file);

}  // namespace ckpt_doctor
