#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"
#include "rules/targets/checks.hpp"

namespace ckpt_doctor::rules::unsupported_by_target {
namespace {

// The release of the table that is nearest to the one that wrote the config.
std::string_view writer_release(const Context& context) {
  if (writer_version(context) == Version::transformers4) return "4.57";
  const std::string version = json::find_string(context.checkpoint.config(), "/transformers_version").value_or("");
  const auto parts = split(version, '.');
  return parts.size() > 1 && parts[0] == "5" && parse_number(parts[1]) <= 17 ? "5.17" : "5.27";
}

// A class that joins any encoder and decoder has no entry in the table of architectures, but each part has one.
void check_parts(const Context& context, const WeightSet& model, const Loader& loader, Version version,
                 Findings& findings) {
  for (const std::string part : {"encoder", "decoder"}) {
    const Json* config = json::find(context.checkpoint.config(), "/" + part);
    const auto tensors =
        filtered(context.tensors(model).all(), [&](const Tensor* one) { return first_segment(one->name) == part; });
    if (config == nullptr || tensors.empty()) continue;
    const auto lost_under = [&](Version one) {
      architecture::StoredTensors stored(tensors, transformed(tensors, [&](const Tensor* tensor) {
                                           const std::string_view name = tensor->name;
                                           return name.substr(std::min(name.size(), part.size() + 1));
                                         }));
      Strings names;
      for (const architecture::Missing& missing : architecture::audit(*config, stored, one).missing) {
        if (missing.absence == architecture::Absence::damage) names.push_back(fmt::format("{}.{}", part, missing.name));
      }
      return names;
    };
    Strings lost = lost_under(version);
    const Version other = version == Version::transformers4 ? Version::transformers5 : Version::transformers4;
    if (lost.empty() || !lost_under(other).empty()) continue;
    Finding& finding =
        add_refusal(findings, loader, model.name(), "{} has other names for {} of the {}, and makes them up",
                    loader.name, count_of(lost.size(), "tensor"), part);
    finding.list_tensors(std::move(lost));
    finding.help = fmt::format("use {}", name_of(other));
  }
}

// Returns whether the outputs were the same. The trouble of a tiny model may depend on its settings, so it is no error.
bool check_outputs(const Context& context, const WeightSet& model, const Loader& loader, std::string_view reader,
                   Findings& findings) {
  const Audit& audit = audit_of(context, model);
  const std::string_view writer = writer_release(context);
  const bool is_tied =
      std::ranges::any_of(audit.ties, [](const auto& tie) { return tie.active && !tie.flags.empty(); });
  const auto entry = target_class(loader, audit.class_name);
  for (const Strings& row : entry ? entry->rows(fmt::format("{} in {}", writer, reader)) : std::vector<Strings>()) {
    const std::string& outcome = row.at(1);
    if (row[0] != "any" && row[0] != (is_tied ? "tied" : "untied")) continue;
    if (is_one_of(outcome, {"same", "loads"})) return outcome == "same";
    Finding& finding = findings.add(loader.version.starts_with(reader) ? Severity::warning : Severity::note,
                                    config_name(), "transformers {} {} {} {} that {} saved", reader,
                                    outcome == "raises"     ? "raises on"
                                    : outcome == "makes-up" ? "makes up weights for"
                                                            : "computes other outputs for",
                                    row[0] == "any" ? "a"
                                    : is_tied       ? "a tied"
                                                    : "an untied",
                                    audit.class_name, writer);
    finding.details = {"That was seen on a tiny model of this class, and may depend on its settings."};
    finding.help = fmt::format("use transformers {}, or compare the two with --run and a --python for each", writer);
  }
  return false;
}

}  // namespace

void check_release(const Context& context, const WeightSet& model, const Loader& loader, Findings& findings) {
  const Json& config = context.checkpoint.config();
  const Version version = loader.transformers_major == 4 ? Version::transformers4 : Version::transformers5;
  const std::string& name = audit_of(context, model).class_name;
  const Release release = !loader.is_default               ? Release::v4_39
                          : loader.transformers_major == 4 ? Release::v4_57
                                                           : Release::v5_27;
  if (architecture::is_known_class(name) && !architecture::find_record(release, "class", name) &&
      !architecture::names_remote_model(config)) {
    add_refusal(findings, loader, config_name(), "transformers {} does not have the class {}", loader.version, name)
        .help =
        architecture::is_known_class(name, Version::transformers5) ? "use transformers 5" : "use an earlier release";
    return;
  }
  if (const Audit& audit = audit_of(context, model, version); !is_decided(audit)) {
    check_parts(context, model, loader, version, findings);
    return findings.unchecked(Aspect::targets, audit.undecided);
  }
  if (release == Release::v4_39)
    return findings.unchecked(Aspect::targets, "the outputs of transformers 4.39 were not compared");
  if (release == Release::v5_27) check_outputs(context, model, loader, "5.17", findings);
  const std::string reader = loader.version.substr(0, loader.version.rfind('.'));
  if (reader != writer_release(context) && !check_outputs(context, model, loader, reader, findings))
    findings.unchecked(Aspect::targets,
                       fmt::format("{} was not seen to give the same outputs in transformers {} and {}", name,
                                   writer_release(context), reader));
}

}  // namespace ckpt_doctor::rules::unsupported_by_target
