#pragma once

#include <boost/core/noncopyable.hpp>
#include <string>

namespace ckpt_doctor {

// A folder under the system's temporary one that goes, with its content, when this does.
class TemporaryFolder : boost::noncopyable {
 public:
  TemporaryFolder();
  ~TemporaryFolder();

  [[nodiscard]] const std::string& path() const { return path_; }
  // Writes a file, and any folders above it. Returns its path.
  std::string put(std::string_view name, std::string_view bytes);

 private:
  std::string path_;
};

}  // namespace ckpt_doctor
