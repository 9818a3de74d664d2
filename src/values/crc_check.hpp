#pragma once

#include <vector>

#include "model/tensor.hpp"

namespace ckpt_doctor {

// The storages behind these tensors that carry a CRC, each once.
std::vector<StoragePtr> storages_with_crc(const std::vector<const Tensor*>& tensors);

// Reads the storages in full, and returns those whose bytes no longer have their CRC.
std::vector<StoragePtr> failing_crc(const std::vector<StoragePtr>& storages);

}  // namespace ckpt_doctor
