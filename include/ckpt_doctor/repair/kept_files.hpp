#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ckpt_doctor/repair/session.hpp"

namespace ckpt_doctor {

struct KeptFile {
  std::string path;
  std::uint64_t size = 0;
  bool is_only_copy = false;  // or cannot be shown not to be

  bool operator==(const KeptFile&) const = default;
};

std::vector<KeptFile> kept_files(const Store& store);

// Deletes everything in the store. The only function that deletes an original.
void delete_kept_files(Session& session);

}  // namespace ckpt_doctor
