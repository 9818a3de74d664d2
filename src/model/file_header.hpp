#pragma once

#include "model/tensor.hpp"

namespace ckpt_doctor {

// A setting, as `inspect` shows it.
struct HeaderKey {
  std::string name;
  std::string type;
  std::uint64_t length = 1;
  std::string excerpt;
};

// What a self-contained file holds before the values of its tensors. Only its format knows more of it than this.
class FileHeader {
 public:
  FileHeader() = default;
  FileHeader(const FileHeader&) = default;
  FileHeader& operator=(const FileHeader&) = delete;
  virtual ~FileHeader() = default;

  [[nodiscard]] virtual std::string_view format_name() const = 0;
  [[nodiscard]] virtual std::vector<HeaderKey> listed_keys() const = 0;
  // A shape in the order in which the format's tools print it.
  [[nodiscard]] virtual Shape listed(const Shape& shape) const = 0;
  // A copy in which a key has a value, given as JSON text.
  [[nodiscard]] virtual std::shared_ptr<const FileHeader> with(const std::string& key,
                                                               std::string_view value) const = 0;
  // What takes the place of the bytes before `values_start`, in the file that this was read from. Throws ReadError.
  [[nodiscard]] virtual std::string bytes(const File& original) const = 0;

  std::uint64_t values_start = 0;
};

}  // namespace ckpt_doctor
