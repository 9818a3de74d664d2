#pragma once

#include "write/disk.hpp"
#include "write/plan.hpp"

// What must hold before a plan is carried out.
namespace ckpt_doctor {

// Throws Error unless the file system of `folder` has room for `size` more bytes.
void require_space(Disk& disk, const std::string& folder, std::uint64_t size);

// Throws Error if a file that the scan read, or the folder's listing, is no longer the same.
void require_unchanged(const Plan& plan);

// Throws Error if the plan would move a hidden file, pass through a link, or leave one dangling.
void require_movable(const Plan& plan);

}  // namespace ckpt_doctor
