#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "write/disk.hpp"
#include "write/plan.hpp"

namespace ckpt_doctor {

// Writes each output to the path that `place` gives for its name, reads it back against its sources or what was
// computed from them, checks the sources' CRCs, and syncs it. Returns each file's CRC-32. Throws Error, or DataFault
// for a damaged source.
std::vector<std::uint32_t> write_outputs(Disk& disk, const Plan& plan,
                                         const std::function<std::string(const std::string&)>& place);

// An output with the bytes of a file as they are, from `start` on.
Output copy_of(const std::string& name, const FilePtr& file, std::uint64_t start = 0);

}  // namespace ckpt_doctor
