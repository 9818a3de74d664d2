#pragma once

#include "support/state_dict.hpp"

// Each function returns the opcodes that push one Python value, so that calls nest as the values do.
namespace ckpt_doctor::testing::py {

using Items = std::vector<std::pair<std::string, std::string>>;

inline std::string none() { return "N"; }
std::string integer(std::uint64_t number);
std::string text(std::string_view utf8);
std::string global(std::string_view module, std::string_view name);
std::string tuple(const Strings& items);
std::string list(const Strings& items);
std::string dict(const Items& items);    // the keys are values too
std::string fields(const Items& items);  // a dict whose keys are these strings
std::string call(const std::string& callable, const Strings& arguments);
std::string instance(const std::string& type, const std::string& state);
std::string size(const Shape& shape);  // a torch.Size
// A whole pickle. From protocol 4 it is framed.
std::string dumps(const std::string& value, int protocol = 2);

}  // namespace ckpt_doctor::testing::py

namespace ckpt_doctor::testing {

struct ZipStyle {
  bool has_descriptors = true;  // sizes and CRC follow the data, as torch writes them
  bool is_zip64 = false;        // every size and offset stands in an extra field
  std::string comment{};
  bool has_crcs = true;  // torch can be told to leave them out
};

struct ZipEntry {
  std::string name;
  std::string bytes;
  std::optional<std::uint64_t> inflated_size{};  // declares the bytes to be deflated

  bool operator==(const ZipEntry&) const = default;
};

std::string zip_of(const std::vector<ZipEntry>& entries, const ZipStyle& style = {});

// Collects the storages of one torch.save archive.
class TorchSave {
 public:
  // These return opcodes, for use in the value given to `archive`.
  std::string storage(DType dtype, const std::string& bytes);
  static std::string view(const std::string& storage, std::uint64_t offset, const Shape& shape, const Shape& strides);
  std::string tensor(const Array& array);
  std::string state_dict(const StateDict& tensors);

  [[nodiscard]] std::string archive(const std::string& value, int protocol = 2, const ZipStyle& style = {}) const;

 private:
  Strings storages_;
};

std::string torch_file_of(const StateDict& tensors, int protocol = 2);

}  // namespace ckpt_doctor::testing
