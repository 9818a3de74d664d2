#pragma once

#include <array>
#include <map>

#include "analysis/architecture/audit.hpp"
#include "analysis/architecture/packed_weights.hpp"
#include "analysis/loaders/tokenizer.hpp"
#include "model/model.hpp"
#include "model/names.hpp"
#include "values/survey.hpp"

namespace ckpt_doctor {

struct LoraView;
namespace comparison {
struct Comparison;
}

struct SetAudits {
  explicit SetAudits(const TensorLookup& tensors) : stored(tensors) {}

  architecture::StoredTensors stored;
  std::array<std::optional<architecture::Audit>, 2> by_version;
};

// What a Context has worked out. Sets are named by their ids.
struct Cache {
  std::vector<std::unique_ptr<const Model>> models;
  std::map<int, TensorLookup> lookups;
  std::map<int, SetAudits> audits;  // each points to its lookup
  std::map<int, architecture::Audit> nearest_audits;
  std::map<int, architecture::PackedWeights> packed_weights;
  std::map<std::pair<int, int>, bool> agreements;
  std::map<int, std::shared_ptr<const comparison::Comparison>> with_source;
  std::map<architecture::Release, AutoTokenizer> tokenizers;
  std::shared_ptr<const LoraView> lora;
  std::optional<std::map<const WeightFile*, FileSurvey>> surveys;

  // These go by where the values lie, so no edit outdates them.
  KnownValues values;
  std::map<std::pair<std::string, std::string>, bool> differences;
  bool rests_on_samples = false;
};

}  // namespace ckpt_doctor
