#include "analysis/loaders/unpicklers.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "analysis/loaders/name_tables.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace {

struct Unpickler {
  Strings opcodes;  // empty when all are admitted
  Strings globals;
};

struct PickleTables {
  std::map<std::string, Unpickler> unpicklers;
  Globs runs_code;
  Globs ordinary;
};

Unpickler read_unpickler(const Json& all, const std::string& name) {
  const Json& own = all.at(name);
  const auto base = json::find_string(own, "/extends");
  Unpickler unpickler = base ? read_unpickler(all, *base) : Unpickler{json::find_strings(own, "/opcodes"), {}};
  if (const auto other = json::find_string(own, "/opcodes_of")) unpickler.opcodes = read_unpickler(all, *other).opcodes;
  for (std::string& global : json::find_strings(own, "/globals")) unpickler.globals.push_back(std::move(global));
  return unpickler;
}

const PickleTables& pickle_tables() {
  static const PickleTables tables = [] {
    const Json& table = json::table("pickle.json");
    PickleTables read{
        {}, {json::find_strings(table, "/runs_code")}, {json::find_strings(table, "/ordinary_in_training_state")}};
    const Json& all = table.at("unpicklers");
    for (const auto& item : all.items()) read.unpicklers[item.key()] = read_unpickler(all, item.key());
    return read;
  }();
  return tables;
}

}  // namespace

bool admits_opcode(const std::string& unpickler, std::string_view opcode) {
  const Strings& opcodes = pickle_tables().unpicklers.at(unpickler).opcodes;
  return opcodes.empty() || contains(opcodes, opcode);
}

bool admits_global(const std::string& unpickler, std::string_view global) {
  return contains(pickle_tables().unpicklers.at(unpickler).globals, global);
}

bool is_known_to_run_code(std::string_view global) { return pickle_tables().runs_code.match(global); }

bool is_known_to_run_code(const WeightFile& file) {
  return std::ranges::any_of(file.globals(), [](const PickleUse& use) { return is_known_to_run_code(use.name); });
}

bool is_ordinary_in_training_state(std::string_view global) {
  return admits_global("torch-2.13", global) || pickle_tables().ordinary.match(global);
}

}  // namespace ckpt_doctor
