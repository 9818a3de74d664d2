#pragma once

#include "model/folder.hpp"

namespace ckpt_doctor {

// Hidden subfolders count too, apart from git's. Links are not followed.
NestedFiles nested_files(const Source& source, const std::string& folder);

}  // namespace ckpt_doctor
