#pragma once

#include <optional>
#include <variant>

#include "formats/torch/torch_file.hpp"

namespace ckpt_doctor {

// Whether a value is a call that makes a tensor of any kind.
bool is_pickled_tensor(pickle::Value value);

// The dense tensor that a value describes, without a name, or else what the value is. Throws FormatError.
std::variant<Tensor, OpaqueEntry> rebuild_tensor(TorchFile& file, pickle::Value value);

// The same where only a dense tensor will do.
Tensor dense_tensor(TorchFile& file, pickle::Value value);

// These two throw FormatError for what is no valid name, and for a size that overflows.
std::string tensor_name_of(pickle::Value key);
std::uint64_t checked_byte_size(const Shape& shape, DType dtype);

// The dtype that a global such as torch.bfloat16 stands for.
std::optional<DType> dtype_of_global(pickle::Value value);

}  // namespace ckpt_doctor
