#pragma once

#include "write/disk.hpp"
#include "write/plan.hpp"

namespace ckpt_doctor {

// The new folder that --output names.
struct OutputFolder {
  std::string path;
  std::optional<Access> access;
};

// Throws Error unless `path` is absent or empty, and lies outside `root`. The result belongs to the owner of `owned`.
OutputFolder output_folder_at(const std::string& path, const std::string& root, const std::string& owned);

// Carries out a plan there. The files appear only once all are written, checked again and synced.
void publish(Disk& disk, Plan plan, const OutputFolder& output);

}  // namespace ckpt_doctor
