#include "formats/json/json.hpp"
#include "rules/targets/checks.hpp"

namespace ckpt_doctor::rules::unsupported_by_target {

namespace {

// To learn the dtype, or whether a tied head is stored, vLLM reads the header of each such file, hidden ones too.
void check_hidden_files(const Context& context, const WeightSet& model, const Loader& loader, Findings& findings) {
  const Strings hidden = filtered(context.checkpoint.folder->entries,
                                  [](const std::string& name) { return matches_glob("._*.safetensors", name); });
  const Json& config = context.checkpoint.config();
  const bool has_dtype = json::find(config, "/dtype") != nullptr || json::find(config, "/torch_dtype") != nullptr;
  if (hidden.empty() || (has_dtype && std::ranges::none_of(audit_of(context, model).ties, &architecture::Tie::active)))
    return;
  add_refusal(findings, loader, hidden[0], "{} takes {} for weights, and raises", loader.name, listing(hidden, 2))
      .help = "macOS made them when it copied the folder; delete the files whose names start with ._";
}

// vLLM looks for Mistral's format in every subfolder, and then for its files only at the top.
void check_mistral_files(const Context& context, const Loader& loader, Findings& findings) {
  const NestedFiles& nested = *context.checkpoint.folder->nested;
  if (!nested.failure.empty()) findings.unchecked(Aspect::targets, nested.failure);
  const auto found = std::ranges::find_if(
      nested.paths, [](const std::string& path) { return matches_glob("consolidated*.safetensors", base_name(path)); });
  if (found == nested.paths.end()) return;
  add_refusal(findings, loader, *found, "{} makes {} take the folder for Mistral's format, and find no weights", *found,
              loader.name)
      .help = found->starts_with(backup_path)
                  ? "delete the kept originals with ckpt-doctor clean, or serve with --load-format hf"
                  : "move it out of this folder, or serve with --load-format hf";
}

}  // namespace

void check_files_for_vllm(const Context& context, const WeightSet& model, const Loader& loader, Findings& findings) {
  if (context.settings.is_copied) return;  // without such files
  check_hidden_files(context, model, loader, findings);
  check_mistral_files(context, loader, findings);
}

}  // namespace ckpt_doctor::rules::unsupported_by_target
