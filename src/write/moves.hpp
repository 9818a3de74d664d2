#pragma once

#include "write/journal.hpp"
#include "write/session.hpp"

namespace ckpt_doctor {

// A journal's moves, made in either direction from wherever a crash left them: where each file is says what is left
// to do. Both throw Error, before moving anything, if the files are no longer the ones recorded.
void move_forward(Session& session, const RepairFolder& repair, const Journal& journal);
void move_back(Session& session, const RepairFolder& repair, const Journal& journal);

// Whether `path` has the bytes that a repair wrote. Reads all of it.
bool is_as_written(const std::string& path, const RecordedFile& file);

}  // namespace ckpt_doctor
