#pragma once

#include "report/page.hpp"
#include "report/saves.hpp"

namespace ckpt_doctor {

// Prints the findings of the saves. Unless the page shows all, it leaves out notes, folds consequences under their
// cause, and prints once what several checkpoints share. `next_command` is left for the report's last line.
void list_findings(Page& page, const Options& options, const std::vector<Save>& saves, const std::string& next_command,
                   bool lists_fixed);

}  // namespace ckpt_doctor
