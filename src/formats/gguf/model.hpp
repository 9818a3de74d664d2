#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "base/lazy.hpp"
#include "base/wording.hpp"
#include "formats/gguf/header.hpp"
#include "model/model.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::gguf {

struct TensorAudit : architecture::Audit {
  Stacks stacks;                // to compare, if it is undecided
  Json lists = Json::object();  // the keys that have an entry for each layer
};

// One GGUF file, or the parts of a split one, as llama.cpp reads it.
class GgufModel : public Model {
 public:
  explicit GgufModel(const WeightSet& of_set);

  [[nodiscard]] const architecture::Audit& audit(architecture::Version /*version*/) const override { return *audit_; }
  [[nodiscard]] Layers layers() const override { return {audit_->stacks, &audit_->lists, true}; }

  [[nodiscard]] const Tensor* embedding() const override;
  [[nodiscard]] const Tokenizer& tokenizer() const override { return tokenizer_; }
  [[nodiscard]] bool splits(std::uint64_t token) const override;
  [[nodiscard]] std::optional<Edit> keeping_whole(const std::vector<std::uint64_t>& tokens) const override;
  [[nodiscard]] bool adds_bos() const override { return header.number("tokenizer.ggml.add_bos_token") > 0; }
  [[nodiscard]] std::vector<TemplateCopy> templates() const override;
  [[nodiscard]] std::vector<TokenId> token_ids() const override;
  [[nodiscard]] std::optional<Stops> stops() const override;
  [[nodiscard]] Json hyperparameters() const override;
  [[nodiscard]] std::vector<Edit> restating(const std::string& setting, const Json& value) const override;
  [[nodiscard]] std::optional<MergeDigest> merges() const override;
  void find(FormatFault kind, FindingList& findings) const override;
  [[nodiscard]] std::vector<Aspect> aspects() const override;
  [[nodiscard]] std::optional<std::string> misfit_on(const Model& base) const override;

  [[nodiscard]] const std::string& name() const { return set.name(); }
  // In a key, a leading `*` stands for the architecture.
  [[nodiscard]] std::string key(std::string_view pattern) const;
  [[nodiscard]] std::optional<std::uint64_t> number(std::string_view pattern) const {
    return header.number(key(pattern));
  }
  [[nodiscard]] const Shape* dimensions_of(std::string_view tensor) const;

  struct Stored {
    std::size_t place;  // among the set's tensors
    const Tensor* tensor;
    Shape dimensions;  // innermost first, as llama.cpp has them
  };

  const WeightSet& set;
  const GgufHeader& header;  // of the first part; empty unless that could be read to its end
  std::string architecture;
  std::map<std::string, Stored, std::less<>> tensors;  // of all parts
  bool has_all_parts = true;

 private:
  Lazy<TensorAudit> audit_;
  Tokenizer tokenizer_;
};

inline std::unique_ptr<const Model> model_of(const WeightSet& set) { return std::make_unique<GgufModel>(set); }

}  // namespace ckpt_doctor::gguf
