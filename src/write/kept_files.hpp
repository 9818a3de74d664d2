#pragma once

#include <vector>

#include "ckpt_doctor/ckpt_doctor.hpp"
#include "write/session.hpp"

namespace ckpt_doctor {

std::vector<KeptFile> kept_files(const BackupFolder& backups);

// Deletes everything in the backup folder. The only function that deletes an original.
void delete_kept_files(Session& session);

}  // namespace ckpt_doctor
