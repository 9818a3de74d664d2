#pragma once

#include <map>
#include <set>

#include "base/text.hpp"
#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

// A source as it will be once some files have left it, and files of another have arrived.
class Overlay final : public Source {
 public:
  // `arriving` maps each path to the file's present one in `upper`.
  Overlay(const Source& lower, std::set<std::string> leaving, const Source& upper,
          std::map<std::string, std::string> arriving)
      : lower_(lower), leaving_(std::move(leaving)), upper_(upper), arriving_(std::move(arriving)) {}

  [[nodiscard]] Strings list(const std::string& folder) const override;
  [[nodiscard]] FileStatus status(const std::string& path) const override;
  [[nodiscard]] FilePtr open(const std::string& path) const override;
  [[nodiscard]] FileStatus link_status(const std::string& path) const override;
  [[nodiscard]] std::optional<std::string> link_target(const std::string& path) const override {
    return is_unchanged(path) ? lower_.link_target(path) : std::nullopt;
  }
  [[nodiscard]] std::string resolved(const std::string& path) const override { return lower_.resolved(path); }

 private:
  [[nodiscard]] bool gains_files(const std::string& folder) const;
  [[nodiscard]] bool is_unchanged(const std::string& path) const {
    return !leaving_.contains(path) && !arriving_.contains(path);
  }

  const Source& lower_;
  std::set<std::string> leaving_;
  const Source& upper_;
  std::map<std::string, std::string> arriving_;
};

}  // namespace ckpt_doctor
