#pragma once

#include "report/page.hpp"
#include "report/saves.hpp"

namespace ckpt_doctor {

// A row for each save. Among several runs, one whose saves are all alike takes one row.
void add_run_table(Page& page, const std::vector<Save>& saves);

// "39 with no fault found, 1 damaged."
std::string totals_sentence(const std::vector<Save>& saves);

// The newest good checkpoint, and where the trouble begins. Among several runs, only for those that have trouble.
Strings run_sentences(const std::vector<Save>& saves);

}  // namespace ckpt_doctor
