#pragma once

#include <memory>
#include <string>

#include "ckpt_doctor/scan/file_tree.hpp"

namespace ckpt_doctor {

// What git is about to commit below a folder. Throws Error when that is in no work tree.
std::unique_ptr<FileTree> staged_tree(const std::string& folder);

// The disk as it is, with the digests that Git LFS pointers record, if the folder is in a work tree.
std::unique_ptr<FileTree> tree_with_lfs_digests(const std::string& folder);

}  // namespace ckpt_doctor
