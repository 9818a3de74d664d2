#include "base/limits.hpp"

#include "base/error.hpp"
#include "base/wording.hpp"

namespace ckpt_doctor::limits {

void Limit::refuse() const { throw FormatError(FormatError::Kind::over_limit, complaint()); }

std::string Limit::complaint() const { return fmt::format("exceeds the limit of {} {}", with_commas(most), what); }

}  // namespace ckpt_doctor::limits
