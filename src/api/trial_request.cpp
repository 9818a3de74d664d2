#include "api/trial_request.hpp"

#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "base/unicode.hpp"
#include "source/hub/address.hpp"

namespace ckpt_doctor {
namespace {

// The config may name another dtype than the files have.
std::string_view commonest_float_type(const WeightSet& weights) {
  std::map<DType, std::uint64_t> sizes{{DType::f32, 0}};
  for (const Tensor* tensor : weights.tensors()) {
    if (contains(std::array{DType::f16, DType::bf16, DType::f32}, tensor->dtype))
      sizes[tensor->dtype] += tensor->byte_size();
  }
  return info(std::ranges::max_element(sizes, {}, [](const auto& entry) { return entry.second; })->first).torch_name;
}

// An adapter that was trained with new tokens holds the whole embedding. 0 for any other.
std::uint64_t embedding_rows_in(const WeightSet& adapter) {
  std::uint64_t rows = 0;
  for (const Tensor* tensor : adapter.tensors()) {
    if (tensor->shape().size() == 2 && tensor->name.ends_with(".weight") && !has(tensor->name, "lora_") &&
        name_tables().is_embedding(tensor->name))
      rows = std::max<std::uint64_t>(rows, tensor->shape()[0]);
  }
  return rows;
}

std::string why_no_model(const Checkpoint& checkpoint) {
  if (const auto& owner = checkpoint.folder->owner) return fmt::format("it is for {}", owner->name);
  if (!checkpoint.folder->components.empty()) return "only the components of a pipeline are tried";
  if (!checkpoint.self_contained.empty()) return "GGUF files are for llama.cpp";
  return "it does not hold the config and the weights of a model of transformers";
}

}  // namespace

TrialRequest trial_request_for(const Checkpoint& checkpoint, const Base& base) {
  const auto weights_for = [&](Library library) {
    const bool is_loadable = !checkpoint.folder->owner && checkpoint.describes(library);
    return is_loadable ? primary_set(checkpoint, library) : nullptr;
  };
  const Checkpoint* lender =
      base.checkpoint && !is_address(base.checkpoint->folder->path) ? base.checkpoint.get() : nullptr;
  const Checkpoint* model = &checkpoint;
  const WeightSet* weights = weights_for(Library::transformers);
  if (weights == nullptr) weights = weights_for(Library::diffusers);
  const WeightSet* adapter = weights == nullptr ? weights_for(Library::peft) : nullptr;
  if (adapter != nullptr) {
    if (!base.obstacle.empty()) return {"the adapter needs its base: " + base.obstacle};
    if (lender == nullptr) return {"the adapter needs its base on this machine; use --base DIR"};
    model = lender;
    weights = primary_set(*lender, Library::transformers);
  }
  if (weights == nullptr) return {why_no_model(checkpoint)};

  const std::string& folder = checkpoint.folder->resolved_path;
  const std::string& model_folder = model->folder->resolved_path;
  if (!is_utf8(folder) || !is_utf8(model_folder) || !is_utf8(weights->variant))
    return {"its path is not in UTF-8, which the libraries need"};
  const auto holder_of = [&](Part part) {
    return checkpoint.has(part) ? folder : model->has(part) ? model_folder : "";
  };
  return {.fields = {{"library", weights->library == Library::diffusers ? "diffusers" : "transformers"},
                     {"model", model_folder},
                     {"adapter", adapter != nullptr ? folder : ""},
                     {"tokenizer", holder_of(Part::tokenizer)},
                     {"processor", holder_of(Part::processor)},
                     {"dtype", commonest_float_type(*weights)},
                     {"variant", weights->variant},
                     {"has_pickles", weights->is_pickle() || (adapter != nullptr && adapter->is_pickle())},
                     {"embedding_rows", adapter != nullptr ? embedding_rows_in(*adapter) : 0},
                     {"threads", RuntimeScope::current().jobs}},
          .folders = {folder, model_folder}};
}

}  // namespace ckpt_doctor
