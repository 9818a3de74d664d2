#pragma once

#include "write/disk.hpp"
#include "write/plan.hpp"

// What must hold before a plan is carried out, and before its result is put in place.
namespace ckpt_doctor {

// Throws Error unless the file system of `folder` has room for `size` more bytes.
void require_space(Disk& disk, const std::string& folder, std::uint64_t size);

// Throws Error if a file that the scan read, or a folder's listing, is no longer the same.
void require_unchanged(const Plan& plan);

// Throws Error if the plan would move a hidden file, pass through a link, or leave one dangling.
void require_movable(const Plan& plan);

// Checks the written files from their own bytes, at the folder where `result` shows them. Throws Error if a source has
// changed, or if they do not match the predictions.
void check_again(const Plan& plan, const Source& result, const std::string& folder);

}  // namespace ckpt_doctor
