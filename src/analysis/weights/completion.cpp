#include "analysis/weights/completion.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/adapters.hpp"
#include "analysis/context/language_model.hpp"
#include "analysis/loaders/chat_templates.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/borrowing.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules {
namespace {

// The weights that a config would describe, whether or not a loader finds them yet.
std::vector<const Tensor*> bare_weights(const Context& context) {
  const Checkpoint& checkpoint = context.checkpoint;
  if (const WeightSet* set = primary_set(checkpoint, Library::transformers)) return set->tensors();
  std::vector<const Tensor*> tensors;
  const auto is_of_a_library = [](const WeightSet& set) { return set.library != Library::none || set.distribution; };
  if (std::ranges::any_of(checkpoint.sets, is_of_a_library)) return tensors;
  if (checkpoint.folder->shard_series.empty())
    return checkpoint.sets.size() == 1 ? checkpoint.sets[0].tensors() : tensors;
  for (const WeightFile& file : checkpoint.folder->shard_series.back().files)
    std::ranges::copy(pointers_to(file.tensors), std::back_inserter(tensors));
  return tensors;
}

std::optional<Completion> config_completion(const Context& context) {
  const Base& base = context.settings.base;
  const std::vector<const Tensor*> tensors = bare_weights(context);
  if (tensors.empty() || !std::ranges::all_of(context.checkpoint.sets, &WeightSet::is_intact)) return std::nullopt;
  Completion completion{{"config"}, config_name()};
  completion.fix.edits = borrowing_config(context.checkpoint, base.checkpoint, main_dtype_of(tensors));
  return completion;
}

bool is_vocabulary_file(const std::string& name) {
  return is_file_of(Part::tokenizer, name) && part_of(name)->reading != PartFile::Reading::parsed &&
         name != "added_tokens.json";
}

class Completer {
 public:
  explicit Completer(const Context& context) : context_(context) {}

  std::optional<Completion> run() && {
    const bool takes_tokenizer = take("tokenizer", Part::tokenizer) || take_vocabulary();
    const std::string type = type_named_in(own_.config());
    const std::string base_type = type_named_in(base_.config());
    if (type == base_type) take("processor", Part::processor);
    take_template();
    if (generates_like_base()) take("generation settings", Part::generation);
    if (result_.parts.empty()) return std::nullopt;
    if (type != base_type && text_type_of(own_) != text_type_of(base_))
      result_.obstacle = fmt::format("its model_type is {}, and that of the save is {}", base_type, type);
    const Tensor* embedding = embedding_of(context_);
    const auto base_rows = context_.settings.base.vocab_size;
    if (takes_tokenizer && embedding != nullptr && base_rows && embedding->shape()[0] > *base_rows)
      result_.fix.assume(fmt::format("no tokens were added, although the embedding has {} and the base's has {}",
                                     count_of(embedding->shape()[0], "row"), with_commas(*base_rows)));
    return std::move(result_);
  }

 private:
  static std::string text_type_of(const Checkpoint& checkpoint) {
    return type_named_in(checkpoint.config(), checkpoint.config().contains("text_config") ? "/text_config" : "");
  }

  bool take(const std::string& what, edit::Borrow change) {
    if (change.files.empty()) return false;
    if (result_.parts.empty()) result_.first_file = change.files[0];
    result_.parts.push_back(what);
    taken_.insert(taken_.end(), change.files.begin(), change.files.end());
    result_.fix.edits.emplace_back(std::move(change));
    return true;
  }
  bool take(const std::string& what, Part part) { return take(what, borrowing(own_, lender_, {part})); }

  // For a save that has only the tokenizer's settings.
  bool take_vocabulary() {
    if (std::ranges::any_of(own_.folder->entries, is_vocabulary_file)) return false;
    edit::Borrow change = borrowing(Checkpoint(), lender_, {Part::tokenizer});
    std::erase_if(change.files, std::not_fn(is_vocabulary_file));
    return take("vocabulary", std::move(change));
  }

  // A template is a file of its own, or a member of the tokenizer's or the processor's settings.
  void take_template() {
    const std::vector<TemplateCopy> own = template_copies(own_);
    const std::vector<TemplateCopy> of_base = template_copies(base_);
    if (!own.empty()) {
      for (const TemplateCopy& copy : of_base) {
        if (!contains(taken_, copy.file)) continue;
        const TemplateCopy* kept = default_template(own);
        result_.fix.edits.emplace_back(edit::SetJson{
            copy.file, "/chat_template", kept != nullptr ? std::optional(json::quote(kept->text)) : std::nullopt});
      }
      return;
    }
    const TemplateCopy* wanted = default_template(of_base);
    if (take("chat template", Part::chat_template) || wanted == nullptr || contains(taken_, wanted->file) ||
        contains(own_.folder->entries, template_name))
      return;
    if (result_.parts.empty()) result_.first_file = template_name;
    result_.parts.emplace_back("chat template");
    result_.fix.edits.emplace_back(edit::CreateFile{template_name, std::string(wanted->text)});
  }

  // generation_config.json would overrule what the save's own config says of generating.
  [[nodiscard]] bool generates_like_base() const {
    Strings keys{"eos_token_id", "do_sample", "temperature", "top_p",
                 "top_k",        "num_beams", "max_length",  "repetition_penalty"};
    for (const auto& member : base_.json(generation_config_name).items()) keys.push_back(member.key());
    return generates_text(context_) && std::ranges::all_of(keys, [&](const std::string& key) {
             const Json* own = setting(context_, config_name(), key);
             const Json* of_base = setting(Context(base_, context_.settings), config_name(), key);
             return own == nullptr || own->is_null() || is_one_of(key, {"transformers_version", "use_cache"}) ||
                    (of_base != nullptr && *own == *of_base);
           });
  }

  const Context& context_;
  const Checkpoint& own_ = context_.checkpoint;
  std::shared_ptr<const Checkpoint> lender_ = context_.settings.base.checkpoint;
  const Checkpoint& base_ = *lender_;
  Strings taken_;
  Completion result_;
};

// For a class that the table lacks, the base's own tensors show what its config describes.
std::string difference_from_base(const Context& context, const WeightSet& set) {
  const WeightSet* of_base = base_weights(context);
  if (of_base == nullptr)
    return context.settings.unsafe_fixes
               ? ""
               : "its class is not known, and it has no weights to compare with; --unsafe-fixes takes it unchecked";
  const TensorLookup base(of_base->tensors());
  const TensorLookup& own = context.tensors(set);
  const auto may_be_tied = [](const Tensor* tensor) { return ends_with_segments(tensor->name, "lm_head.weight"); };
  const bool ties = json::find_flag(context.checkpoint.config(), "/tie_word_embeddings") == true;
  for (const Tensor* tensor : base.all()) {
    const Tensor* other = own.find(tensor->name);
    if (other == nullptr && !(ties && may_be_tied(tensor))) return fmt::format("the save lacks {}", tensor->name);
    if (other != nullptr && other->shape() != tensor->shape())
      return fmt::format("{} is {} there, and {} in the save", tensor->name, shape_text(tensor->shape()),
                         shape_text(other->shape()));
  }
  for (const Tensor* tensor : own.all()) {
    if (!base.contains(tensor->name) && !may_be_tied(tensor)) return fmt::format("it has no {}", tensor->name);
  }
  return "";
}

}  // namespace

std::optional<Completion> completion_of(const Context& context) {
  const Checkpoint& checkpoint = context.checkpoint;
  const Base& base = context.settings.base;
  if (!context.settings.is_copied || !base.is_named || !base.checkpoint ||
      !base.checkpoint->describes(Library::transformers) || checkpoint.has_config(Library::peft) ||
      checkpoint.folder->is_component || checkpoint.folder->owner)
    return std::nullopt;
  std::optional<Completion> completion;
  if (!checkpoint.has_config(Library::transformers)) {
    if (!contains(checkpoint.folder->entries, config_name())) completion = config_completion(context);
  } else if (context.model() != nullptr && checkpoint.describes(Library::transformers)) {
    completion = Completer(context).run();
  }
  if (completion)
    completion->fix.summary =
        fmt::format("take the {} from {}", listing(completion->parts, 5), base.checkpoint->path());
  return completion;
}

std::string misfit_of_borrowed_config(const Context& context) {
  const WeightSet* set = context.model();
  if (set == nullptr) return "";
  const Audit& audit = audit_of(context, *set);
  if (!is_decided(audit)) return difference_from_base(context, *set);
  Strings spare;
  for (const architecture::Unexpected& extra : audit.unexpected) {
    const Tensor& tensor = *context.tensors(*set).all()[extra.stored];
    if (!extra.skipped_by_loader && tensor.element_count() > 0 && first_segment(tensor.name) != "v_head" &&
        !name_tables().pretraining_parts.match(tensor.name))
      spare.emplace_back(tensor.name);
  }
  return spare.empty() ? "" : fmt::format("its {} has no place for {}", audit.class_name, summarize_names(spare));
}

}  // namespace ckpt_doctor::rules
