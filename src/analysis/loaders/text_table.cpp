#include "analysis/loaders/text_table.hpp"

#include <fmt/core.h>

#include "base/embedded.hpp"

namespace ckpt_doctor {
namespace {

std::optional<architecture::Record> text_record(Release release, std::string_view kind, std::string_view name) {
  const std::string_view version = architecture::is_version_5(release) ? "5" : release == Release::v4_39 ? "4.39" : "4";
  return architecture::find_record(embedded::table(fmt::format("text/transformers{}.txt", version)),
                                   fmt::format("{} {}", kind, name));
}

}  // namespace

std::vector<Strings> Traits::rows(std::string_view key) const {
  std::vector<Strings> found;
  for (const architecture::Row& row : rows_) {
    if (row[0] != key) continue;
    Strings& cells = found.emplace_back();
    for (std::size_t column = 1; column < row.size(); ++column) cells.emplace_back(row[column]);
  }
  return found;
}

Strings Traits::cells(std::string_view key) const {
  const std::vector<Strings> found = rows(key);
  return found.empty() ? Strings() : found[0];
}

std::string Traits::cell(std::string_view key) const {
  const Strings found = cells(key);
  return found.empty() ? "" : found[0];
}

std::string_view without_fast(std::string_view class_name) {
  return class_name.substr(0, class_name.size() - (class_name.ends_with("Fast") ? 4 : 0));
}

std::optional<Traits> tokenizer_class(Release release, std::string_view name) {
  auto record = text_record(release, "tokenizer", without_fast(name));
  return record ? std::optional(Traits(std::move(*record))) : std::nullopt;
}

std::optional<Traits> model_type(Release release, std::string_view name) {
  auto record = text_record(release, "type", name);
  return record ? std::optional(Traits(std::move(*record))) : std::nullopt;
}

bool is_listed(Release release, std::string_view list, std::string_view name) {
  const auto record = text_record(release, "list", list);
  for (std::size_t column = 0; record && column < record->at(0).size(); ++column) {
    if (record->at(0)[column] == name) return true;
  }
  return false;
}

}  // namespace ckpt_doctor
