#pragma once

#include <map>
#include <set>
#include <string>

#include "ckpt_doctor/source.hpp"
#include "source/hub/address.hpp"

namespace ckpt_doctor {

// What `hf upload` makes of a folder. Names are relative to it.
struct UploadContents {
  std::string folder;
  HubAddress address;
  std::set<std::string> sent{};
  std::map<std::string, std::string> withheld{};  // what it skips without a word, each with a clause that says why

  [[nodiscard]] std::string local_path(std::string_view name) const;
  [[nodiscard]] std::string remote_path(std::string_view name) const;
};

// Throws Error if hf would refuse the folder, or send nothing of it.
UploadContents contents_of_upload(const std::string& folder, const HubAddress& address, const Source& repository);

}  // namespace ckpt_doctor
