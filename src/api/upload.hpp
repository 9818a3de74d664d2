#pragma once

#include <string>

#include "api/bases.hpp"
#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

// Judges the repository at `options.upload_to` as `hf upload` of a folder would leave it.
Report check_upload(const std::string& folder, const Options& options, Bases& bases);

}  // namespace ckpt_doctor
