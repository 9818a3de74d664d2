#pragma once

#include <string>

#include "base/reading.hpp"
#include "model/checkpoint.hpp"
#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// What the caller already has. Each may be empty.
struct ScanStart {
  Listing listing;
  std::string resolved_folder;
  std::shared_ptr<TokenizerFiles> tokenizers;
};

// Reads the headers and configs of one folder. With `lone_file`, reads only that file of it, as weights.
Checkpoint scan_checkpoint(const Source& source, const std::string& folder, const std::string& lone_file = "",
                           ScanStart start = {});

// Whether the scan found weights, or a sign that weights belong there.
bool is_checkpoint(const Checkpoint& checkpoint);

// Whether a folder has the file in which a pipeline names its components.
bool has_components(const Source& source, const std::string& folder);

// Whether a folder with this entry is worth scanning.
bool suggests_checkpoint(std::string_view name);

}  // namespace ckpt_doctor
