#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/comparisons.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "engine/rule.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules::zeroed_weights {
namespace {

constexpr std::uint64_t long_run = 1 << 20;

// Zeros that follow each other in the file, across tensors.
struct Stretch {
  std::uint64_t size = 0;
  Strings tensors;
  std::size_t whole_matrices = 0;  // that have no reason to be zero
  bool is_ragged = false;          // it begins or ends in the middle of a row, as nothing meant does
  bool takes_much_of_a_matrix = false;
  bool reaches_end = false;

  void add(const Tensor& tensor, const ZeroRun& run) {
    size += run.size();
    if (run.size() < std::min<std::uint64_t>(tensor.byte_size(), 16))
      return;  // a zero byte or two in an ordinary value
    tensors.emplace_back(tensor.name);
    if (tensor.shape().size() < 2 || !(info(tensor.dtype).is_float || tensor.blocks() != nullptr) ||
        name_tables().may_hold_infinity.match(tensor.name) || name_tables().sine_tables.match(tensor.name))
      return;
    // GGUF names the gate of an MLP as others name a router.
    const bool may_be_zero =
        name_tables().may_be_zero.match(tensor.name) && !matches_glob("blk.#.ffn_gate.weight", tensor.name);
    if (run.size() == tensor.byte_size()) {
      whole_matrices += may_be_zero ? 0 : 1;
      return;
    }
    const std::uint64_t row = info(tensor.dtype).bits < 8 ? 1 : tensor.grid().back() * unit_size(tensor.dtype);
    // The value or block beside a zero row may begin or end with zero bytes.
    const std::uint64_t margin = tensor.blocks() != nullptr ? tensor.blocks()->bytes : unit_size(tensor.dtype);
    const auto is_in_row = [&](std::uint64_t at) { return std::min(at % row, row - at % row) >= margin; };
    is_ragged = is_ragged || is_in_row(run.begin) || is_in_row(run.end);
    takes_much_of_a_matrix =
        takes_much_of_a_matrix || (!may_be_zero && run.size() >= long_run && 4 * run.size() >= tensor.byte_size());
  }

  [[nodiscard]] bool is_damage(std::uint64_t file_size) const {
    if (size == file_size) return size >= 64;
    // A transfer leaves no hole smaller than a disk block, except at the end.
    const bool is_long = size >= long_run || (8 * size >= file_size && size >= (reaches_end ? 256 : 4096));
    return (is_long && is_ragged) || takes_much_of_a_matrix || whole_matrices >= (reaches_end ? 2 : 3);
  }
};

std::vector<Stretch> find_damage(const WeightFile& file, const FileSurvey& survey) {
  std::uint64_t file_size = 0;
  for (const Tensor& tensor : file.tensors) file_size += tensor.byte_size();
  std::vector<Stretch> damage;
  Stretch open;
  std::uint64_t open_end = 0;
  const auto close = [&] {
    open.reaches_end = open_end == file_size;
    if (open.size > 0 && open.is_damage(file_size)) damage.push_back(open);
    open = {};
  };
  std::uint64_t start = 0;
  for (std::size_t i = 0; i < file.tensors.size(); start += file.tensors[i++].byte_size()) {
    for (const ZeroRun& run : survey.tensors[i].zero_runs) {
      if (start + run.begin != open_end) close();
      open.add(file.tensors[i], run);
      open_end = start + run.end;
    }
  }
  close();
  return damage;
}

void check_adapter(const WeightFile& file, Findings& findings) {
  Strings zero;
  for (const Tensor& tensor : file.tensors) {
    const bool is_of_gguf = tensor.name.ends_with(tensor.name.starts_with("token_embd.") ? ".lora_a" : ".lora_b");
    if (!has(tensor.name, ".lora_B.") && !has(tensor.name, ".lora_embedding_A") && !is_of_gguf) continue;
    if (!holds_only_zeros(tensor)) return;
    zero.emplace_back(tensor.name);
  }
  if (!zero.empty())
    findings.add(Severity::warning, file.name, "every lora_B in {} is zero, so the adapter changes nothing", file.name)
        .tensors = zero;
}

void check(const Context& context, const WeightSet& set, const WeightFile& file, const FileSurvey& survey,
           Findings& findings) {
  if (!set.holds_weights) return;
  std::uint64_t size = 0;
  Strings names;
  for (const Stretch& stretch : find_damage(file, survey)) {
    size += stretch.size;
    names.insert(names.end(), stretch.tensors.begin(), stretch.tensors.end());
  }
  if (size == 0) {
    if (set.library == Library::peft || set.is_self_contained) check_adapter(file, findings);
    return;
  }
  names.erase(std::unique(names.begin(), names.end()), names.end());
  Finding& finding = findings.add(severity_of_damage(context, set), file.name,
                                  "{} holds {} of zeros in place of weights", file.name, human_size(size));
  finding.list_tensors(std::move(names));
  finding.help = "a download or copy reserved the space and did not finish; fetch the file again";
}

}  // namespace

Rule rule() {
  return {
      .name = "zeroed-weights",
      .stage = Stage::values,
      .summary = "A shard, or a long run of one, holds only zeros; or an adapter was never trained.",
      .explanation =
          "A download that reserves its space first leaves a file of the right length with zeros for what never "
          "arrived, and it loads without an error. Zero biases, sine tables, reserved embedding rows and matrices "
          "that start at zero are fine. An adapter whose every `lora_B` is zero changes nothing, and is a warning. "
          "Checked under `--deep`.",
      .cause =
          "Download the file again. For an adapter: it was saved before the first step, or its parameters were "
          "not in the optimizer.",
      .advice = "fetch the file again, or go back to an earlier checkpoint",
      .check = on_values(check),
      .shows_during_save = true,
  };
}

}  // namespace ckpt_doctor::rules::zeroed_weights
