#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "analysis/context/settings.hpp"
#include "ckpt_doctor/report.hpp"
#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// For --deep on the Hugging Face cache, where each blob is named by its hash, and many files may link to one.
class CacheBlobs {
 public:
  // Around the rules, which hash weights and pickles: spares them the blobs that are known to be sound.
  void before_rules(Checkpoint& checkpoint);
  void after_rules(const CheckpointReport& report);

  // Hashes the other blobs at or below a path, such as configs and tokenizers, and tells the nearest checkpoint.
  void verify_others(const std::string& path, const Settings& settings, std::span<CheckpointReport> reports);

 private:
  std::set<std::string> sound_;                 // hashes
  std::set<std::string> left_to_rules_;         // paths
  std::map<std::string, std::string> awaited_;  // the hashes of the current checkpoint, by file name
};

}  // namespace ckpt_doctor
