#include "ranks/megatron/arguments.hpp"

#include <nlohmann/json.hpp>

#include "base/limits.hpp"
#include "base/unicode.hpp"
#include "formats/front_matter.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::megatron {
namespace {

using pickle::Value;

std::string short_text(std::string_view text) {
  return text.size() <= 200 && is_utf8(text) ? std::string(text) : "...";
}

Json plain_value(Value value, int depth, std::uint64_t& total) {
  limits::trainer_settings.enforce(++total);
  if (value.is_none()) return nullptr;
  if (value.kind() == Value::Kind::boolean) return value.integer() != 0;
  if (const auto number = value.integer())
    return *number >= 0 ? Json(static_cast<std::uint64_t>(*number)) : Json(*number);
  if (const auto number = value.real()) return *number;
  if (const auto text = value.string()) return short_text(*text);
  if (depth > 0 && value.is_mapping()) {
    Json members = Json::object();
    for (const auto& [key, member] : value.pairs())
      members[short_text(key.raw_text())] = plain_value(member, depth - 1, total);
    return members;
  }
  if (depth > 0 && (value.kind() == Value::Kind::list || value.kind() == Value::Kind::tuple)) {
    Json items = Json::array();
    for (const Value& item : value.items().first(std::min<std::size_t>(value.items().size(), 256)))
      items.push_back(plain_value(item, depth - 1, total));
    return items;
  }
  return short_text(value.global_name().empty() ? value.class_name() : value.global_name());
}

// YAML's scalars are read as text.
Json with_types(Json tree) {
  if (tree.is_structured()) {
    for (Json& member : tree) member = with_types(std::move(member));
  }
  const Json typed = tree.is_string() ? Json::parse(tree.get<std::string>(), nullptr, false) : tree;
  return typed.is_discarded() || (tree.is_string() && typed.is_structured()) ? tree : typed;
}

void read_yaml(FolderReader& reader, const std::string& name, const char* pointer, Assembly& assembly) {
  const WeightFile opened = reader.open(name);
  assembly.require_intact(opened);
  const auto defect = defect_while([&] {
    if (!opened.file) return;
    limits::front_matter_size.enforce(opened.file->size());
    const FrontMatter yaml = parse_yaml(opened.file->peek(0, opened.file->size()));
    if (!yaml.value) malformed("does not parse, at {}", yaml.syntax_error);
    const Json* model = json::find(*yaml.value, pointer);
    if (model == nullptr || !model->is_object()) return;
    Json arguments = *model;
    // Later versions keep the settings of the layers apart.
    if (const Json* inner = json::find(*model, "/transformer"); inner != nullptr && inner->is_object())
      arguments.update(*inner);
    assembly.distribution.dialect = {"megatron", std::make_shared<const Json>(with_types(std::move(arguments))), name};
  });
  if (defect) assembly.refuse(name + " " + defect->message, "copy that file again");
}

void read_common_state(FolderReader& reader, const StoredObject& object, Assembly& assembly) {
  const WeightFile opened = reader.open(object.file);
  if (opened.defect(Defect::Kind::absent) != nullptr && !contains(assembly.distribution.missing_files, object.file))
    assembly.distribution.missing_files.push_back(object.file);
  assembly.attempt([&] {
    if (!opened.file || checked_sum(object.offset, object.size) > opened.file->size())
      malformed("{} ends before the arguments of the run", object.file);
    const TorchFile torch(zip::Range{opened.file, object.offset, object.size});
    if (const auto& defect = torch.defect())
      malformed("{} {}, in the arguments of the run", object.file, defect->message);
    WeightFile& judged = assembly.pickles.emplace_back(opened);
    judged.pickle = torch.facts();
    assembly.distribution.dialect = {"megatron", arguments_in(torch.root().item(0)["args"]), object.file};
  });
}

}  // namespace

std::shared_ptr<const Json> arguments_in(Value args) {
  const Value attributes = args.is_mapping() ? args : args.state();
  std::uint64_t total = 0;
  return attributes.is_mapping() ? std::make_shared<const Json>(plain_value(attributes, 2, total)) : nullptr;
}

void find_arguments(FolderReader& reader, const StoredObjects& objects, Assembly& assembly) {
  Dialect& dialect = assembly.distribution.dialect;
  const std::string& folder = assembly.distribution.folder;
  const Strings names = reader.list(folder);
  if (contains(names, "common.pt")) {
    const std::string name = join_path(folder, "common.pt");
    assembly.require_intact(assembly.pickles.emplace_back(read_rank_file(reader, name, [&](TorchFile& torch) {
      dialect = {"megatron", arguments_in(torch.root()["args"]), name};
    })));
  } else if (const auto common = objects.find("common_state/shard_0_1"); common != objects.end()) {
    read_common_state(reader, common->second, assembly);
  }
  if (dialect.arguments) return;
  // Megatron Bridge, and NeMo 2.
  if (contains(names, "run_config.yaml")) {
    read_yaml(reader, join_path(folder, "run_config.yaml"), "/model", assembly);
  } else if (folder == "weights" && contains(reader.list("context"), "model.yaml")) {
    read_yaml(reader, "context/model.yaml", "/config", assembly);
  }
}

}  // namespace ckpt_doctor::megatron
