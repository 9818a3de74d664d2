#include "analysis/context/models.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/cache.hpp"
#include "analysis/context/hyperparameters.hpp"
#include "analysis/context/language_model.hpp"
#include "analysis/loaders/chat_templates.hpp"
#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/pre_tokenizer.hpp"
#include "analysis/weights/stacks.hpp"
#include "formats/json/json.hpp"
#include "formats/readers.hpp"
#include "formats/tokenizer/merges.hpp"

namespace ckpt_doctor {
namespace rules {
namespace {

// The part of a composite config that builds the embedding has a type of its own.
bool pads_embedding(const Context& context, const std::string& pointer) {
  const Json& config = context.checkpoint.config();
  const std::string part = decoder_pointer(config);
  if (pointer != part + "/pad_token_id") return false;
  const auto type = part.empty() ? type_traits(context) : model_type(Release::v5_27, type_named_in(config, part));
  return type && type->has("pads-embedding");
}

// The weights that a library loads from a folder, with config.json.
class FolderModel : public Model {
 public:
  FolderModel(const Context& context, Library library) : context_(context) {
    const WeightSet* set = primary_set(context.checkpoint, library);
    weights = set != nullptr && set->is_intact() ? set : nullptr;
    loader = info(library).name;
    settings_name = config_name();
  }

  [[nodiscard]] const Audit& audit(Version version) const override { return audit_of(context_, *weights, version); }
  [[nodiscard]] const Tokenizer& tokenizer() const override { return tokenizer_of(context_); }

  [[nodiscard]] Layers layers() const override {
    if (is_decided(audit_of(context_, *weights))) return {};
    return {find_stacks(context_.tensors(*weights).all()), &context_.checkpoint.config()};
  }

  [[nodiscard]] Json hyperparameters() const override { return hyperparameters_of(context_); }
  [[nodiscard]] std::vector<Edit> restating(const std::string& name, const Json& value) const override {
    return restating_in_config(context_, name, value);
  }

 protected:
  const Context& context_;
};

// The same, with the tokenizer and the generation settings beside them.
class TransformersModel : public FolderModel {
 public:
  explicit TransformersModel(const Context& context) : FolderModel(context, Library::transformers) {
    has_tokenizer = context.checkpoint.has(Part::tokenizer);
  }

  [[nodiscard]] const Tensor* embedding() const override { return embedding_of(context_); }
  [[nodiscard]] std::vector<TemplateCopy> templates() const override { return template_copies(context_.checkpoint); }

  [[nodiscard]] bool adds_bos() const override {
    const SpecialToken* bos = tokenizer().special("bos_token");
    const auto starts_with_bos = [&](const Json* step) {
      return json::find_string(*step, "/single/0/SpecialToken/id") == bos->text;
    };
    return bos != nullptr &&
           std::ranges::any_of(steps_of(json::find(context_.checkpoint.json(tokenizer_name), "/post_processor")),
                               starts_with_bos);
  }

  [[nodiscard]] std::vector<Edit> restating(const std::string& name, const Json& value) const override {
    if (name != "chat_template") return FolderModel::restating(name, value);
    const std::vector<TemplateCopy> copies = templates();
    const TemplateCopy* used = default_template(copies);
    // A list of named templates is left alone.
    if (used != nullptr && used->file != template_name &&
        !json::find_string(context_.checkpoint.json(used->file), "/chat_template"))
      return {};
    std::vector<Edit> edits;
    if (used == nullptr || used->file == template_name) edits.emplace_back(edit::WriteText{template_name, value});
    for (const TemplateCopy& copy : copies) {
      if (used != nullptr && (&copy == used || copy.text == used->text) &&
          json::find_string(context_.checkpoint.json(copy.file), "/chat_template"))
        edits.emplace_back(edit::SetJson{copy.file, "/chat_template", value.dump()});
    }
    return edits;
  }

  [[nodiscard]] std::optional<MergeDigest> merges() const override {
    const Tokenizer& own = tokenizer();
    if (own.vocabulary == nullptr) return std::nullopt;
    const RawFile* lines = own.vocabulary_file == "vocab.json" ? context_.checkpoint.raw_file("merges.txt") : nullptr;
    if (lines == nullptr || lines->defect) return own.vocabulary->merges;
    MergeDigest digest;
    return fault_in_merges(lines->bytes.view(), *own.vocabulary, &digest).empty() ? std::optional(digest)
                                                                                  : std::nullopt;
  }

  [[nodiscard]] std::vector<TokenId> token_ids() const override {
    std::vector<TokenId> ids;
    for (const std::string& file : {config_name(), std::string(generation_config_name)}) {
      const auto add = [&](const std::string& role, Severity severity, const char* effect) {
        if (const auto stated = json::numbers_in(setting(context_, file, role + "_id")); stated.size() == 1)
          ids.push_back({role, file, role + "_id", stated[0], severity, effect});
      };
      const bool is_used = file == generation_source(context_) && generates_text(context_);
      if (file == config_name() && pads_embedding(context_, setting_pointer(context_, file, "pad_token_id"))) {
        add("pad_token", Severity::error, "The model cannot be built.");
      } else if (is_used) {
        add("pad_token", Severity::warning, "generate raises once one sequence of a batch has ended.");
      }
      if (is_used && json::find_flag(context_.checkpoint.config(), "/is_encoder_decoder") == true)
        add("decoder_start_token", Severity::error, "generate raises.");
    }
    return ids;
  }

  [[nodiscard]] std::optional<Stops> stops() const override {
    if (!generates_text(context_)) return std::nullopt;
    const std::string file = generation_source(context_);
    const Json* value = setting(context_, file, "eos_token_id");
    Stops stops{file, "generate", json::numbers_in(value)};
    // A value that is no list of ids is a fault of the settings.
    return value != nullptr && stops.ids.size() != value->size() ? std::nullopt : std::optional(std::move(stops));
  }
};

}  // namespace
}  // namespace rules

const std::vector<std::unique_ptr<const Model>>& models_of(const Context& context) {
  auto& models = context.cache().models;
  if (!models.empty()) return models;
  models.push_back(std::make_unique<rules::TransformersModel>(context));
  models.push_back(std::make_unique<rules::FolderModel>(context, Library::diffusers));
  for (const WeightSet& set : context.checkpoint.self_contained) models.push_back(model_of(set));
  return models;
}

}  // namespace ckpt_doctor
