#include "rules/model/stated_heads.hpp"

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"

namespace ckpt_doctor::rules {
namespace {

void check_dense(const Context& context, const WeightSet& set, Findings& findings) {
  const Json& config = context.checkpoint.config();
  const auto inputs = json::find_unsigned(config, "/in_features");
  const auto outputs = json::find_unsigned(config, "/out_features");
  if (!inputs || !outputs) return;
  std::vector<std::pair<std::string, Shape>> wanted{{"linear.weight", {*outputs, *inputs}}};
  if (json::find_flag(config, "/bias") != false) wanted.push_back({"linear.bias", {*outputs}});
  for (const auto& [name, shape] : wanted) {
    const Tensor* tensor = context.tensors(set).find(name);
    if (tensor != nullptr && tensor->shape() == shape) continue;
    findings
        .add(Severity::error, set.name(), "{} is {}, and config.json makes it {}", name,
             tensor == nullptr ? "not stored" : shape_text(tensor->shape()), shape_text(shape))
        .tensors = {name};
    return;
  }
}

void check_classifier(const Context& context, const WeightSet& set, Findings& findings) {
  const Json& config = context.checkpoint.config();
  // The first says what the file holds. The model is built by the second, if it is there, and gets a new head if they
  // differ.
  const Strings fields{config.contains("num_classes") ? "/num_classes" : "/pretrained_cfg/num_classes",
                       "/model_args/num_classes"};
  // A few models were trained with a class for the background, which timm cuts off.
  const std::uint64_t offset = json::find_unsigned(config, "/pretrained_cfg/label_offset").value_or(0);
  Strings heads = json::find_strings(config, "/pretrained_cfg/classifier");
  if (const auto head = json::find_string(config, "/pretrained_cfg/classifier")) heads.push_back(*head);
  for (const std::string& head : heads) {
    const Tensor* weight = context.tensors(set).find(head + ".weight");
    const std::uint64_t rows = weight == nullptr || weight->shape().empty() ? 0 : weight->shape()[0];
    std::string stated;
    std::vector<Edit> edits;
    for (const std::string& field : fields) {
      const std::uint64_t classes = json::find_unsigned(config, field).value_or(rows);
      if (rows == classes || rows == classes + offset) continue;
      if (stated.empty()) stated = fmt::format("{} is {} in config.json", field.substr(1), classes);
      edits.emplace_back(edit::SetJson{config_name(), field, std::to_string(rows)});
    }
    // The names are those of the architecture's usual heads, of which a variant may lack one.
    if (edits.empty() || (weight == nullptr && heads.size() > 1)) continue;
    Finding& finding =
        weight == nullptr ? findings.add(Severity::warning, set.name(), "{}, and {}.weight is not stored", stated, head)
                          : findings.add(Severity::error, set.name(), "{}, and {} has {}", stated, weight->name,
                                         count_of(rows, "row"));
    finding.tensors = {head + ".weight"};
    if (weight != nullptr && offset == 0) {
      finding.fix = Fix{fmt::format("set num_classes to {}", rows), std::move(edits),
                        "the head was replaced on purpose, and any label names in config.json are its own"};
    }
    return;
  }
}

}  // namespace

void check_stated_heads(const Context& context, const WeightSet& set, Findings& findings) {
  if (is_dense_module(context.checkpoint.config())) check_dense(context, set, findings);
  if (is_timm_model(context.checkpoint.config())) check_classifier(context, set, findings);
}

}  // namespace ckpt_doctor::rules
