#include "analysis/loaders/own_code.hpp"

#include <set>

#include "analysis/context/language_model.hpp"
#include "formats/json/json.hpp"
#include "rules/repository/checks.hpp"

namespace ckpt_doctor::rules::missing_file {
namespace {

// Follows the imports from the given modules, and returns the files that are absent.
Strings absent_code(const Checkpoint& checkpoint, const std::string& config, const Strings& modules,
                    Findings& findings) {
  std::vector<std::pair<std::string, std::string>> wanted;  // a module, and the file that needs it
  for (const std::string& module : modules) wanted.emplace_back(module, config);
  std::set<std::string> seen;
  Strings absent;
  for (std::size_t next = 0; next < wanted.size(); ++next) {
    const auto [module, user] = wanted[next];
    const std::string name = module + ".py";
    if (!seen.insert(name).second || contains(checkpoint.folder->entries, module)) continue;
    const RawFile* file = checkpoint.raw_file(name);
    if (file != nullptr && file->defect) findings.unchecked(Aspect::files, name + " could not be read");
    if (file != nullptr) {
      for (std::string& imported : relative_imports(file->bytes.view())) wanted.emplace_back(std::move(imported), name);
    } else if (module.starts_with('.')) {
      absent.push_back(fmt::format(".{} (which {} imports from outside the folder)", module, user));
    } else if (!contains(checkpoint.folder->entries, name)) {
      absent.push_back(user == config ? name : fmt::format("{} (which {} imports)", name, user));
    }
  }
  return absent;
}

}  // namespace

void check_own_code(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  for (const std::string file :
       {config_name().c_str(), tokenizer_config_name, preprocessor_config_name, processor_config_name}) {
    const Json* map = json::find(checkpoint.json(file), "/auto_map");
    const Strings absent = map != nullptr ? absent_code(checkpoint, file, modules_in(*map), findings) : Strings();
    if (absent.empty()) continue;
    const bool is_optional = file == tokenizer_config_name
                                 ? tokenizer_class(Release::v5_27, tokenizer_of(context).named_class).has_value()
                                 : type_traits(context).has_value();
    Finding& finding = findings.add(is_optional ? Severity::warning : Severity::error, file,
                                    "auto_map in {} needs code that is absent: {}", file, listing(absent, 3));
    if (is_optional)
      finding.details = {"transformers has classes of its own for this, and raises only under trust_remote_code."};
    finding.help = "copy the .py files from the original model";
  }
}

}  // namespace ckpt_doctor::rules::missing_file
