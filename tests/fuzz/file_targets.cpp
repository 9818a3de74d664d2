#include "base/unicode.hpp"
#include "formats/json/json.hpp"
#include "formats/json/json_edit.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "formats/safetensors/shard_index.hpp"
#include "formats/tokenizer/tokenizer.hpp"
#include "formats/torch/pickle.hpp"
#include "formats/torch/zip.hpp"
#include "fuzz/archive.hpp"
#include "fuzz/targets.hpp"
#include "read/folder_reader.hpp"
#include "support/workspace.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor::fuzz {
namespace {

constexpr std::uint64_t sample_size = 1024;

std::string scratch_file(const std::string& name, std::string_view bytes) {
  static const testing::Workspace scratch;
  write_whole_file(scratch.path(name), bytes);
  return scratch.path(name);
}

WeightFile weights_in(const std::string& name, std::string_view bytes) {
  return FolderReader(local_disk(), parent_of(scratch_file(name, bytes))).read_weights(name);
}

void read_both_ends(const Tensor& tensor) {
  if (tensor.byte_size() == 0) return;
  std::string values(info(tensor.dtype).bits == 6 ? 3 : std::min(tensor.byte_size(), sample_size), '\0');
  try {
    read_values(tensor, 0, values);
    read_values(tensor, tensor.byte_size() - values.size(), values);
  } catch (const DataFault& fault) {
    require(tensor.pieces()[0].storage->deflated_size || tensor.dtype != tensor.stored_dtype,
            "only inflating and casting can find fault with values", fault.what());
  }
}

// What is called intact can be read, and can be described by a safetensors header that reads back.
void exercise(const WeightFile& file) {
  for (const Defect& defect : file.defects) require(!defect.message.empty(), "a defect is explained");
  if (!file.is_intact()) return;
  for (const Tensor& tensor : file.tensors) read_both_ends(tensor);
  const std::string header = safetensors::format_header(file.tensors, file.metadata.value_or(Metadata()));
  const auto again = safetensors::parse_header(Bytes(header.substr(8)), nullptr).entries;
  const auto is_alike = [](const Tensor& left, const Tensor& right) {
    return left.name == right.name && left.shape() == right.shape() && left.dtype == right.dtype;
  };
  require(std::ranges::equal(file.tensors, again, is_alike, {}, &safetensors::Entry::tensor),
          "a written header reads back", header);
}

void edit_members(std::string_view text) {
  for (const std::string_view pointer : {"/vocab_size", "/text_config/vocab_size"}) {
    const JsonFile set = json::parsed(json::with_member(text, pointer, "7"));
    require(set.value && json::find_unsigned(*set.value, pointer) == 7U, "a member can be set", set.text->view());
    const JsonFile unset = json::parsed(json::with_member(text, pointer, std::nullopt));
    require(unset.value && json::find(*unset.value, pointer) == nullptr, "a member can be removed", unset.text->view());
  }
}

void rewrite_index(const Index& index) {
  Index again;
  again.json.text = Lazy(Bytes(format_shard_index(index)));
  parse_shard_index(again);
  require(again.json.parses() && again.shape_error.empty() && entries_in_text(again)->size() == index.entries->size() &&
              again.total_size == index.total_size.value_or(0),
          "a written index reads back", again.json.text->view());
}

std::string outline(pickle::Value value) {
  return fmt::format("{} {} {} {};", static_cast<int>(value.kind()), value.integer().value_or(0),
                     value.raw_text().substr(0, 20), value.class_name());
}

// Whether two values start alike, apart from the records that were folded in the second.
bool is_alike(pickle::Value whole, pickle::Value other, int& values_left) {
  if (other.row_in(0)) return whole.instance() != nullptr;
  if (--values_left < 0) return true;
  const auto parts = [](pickle::Value value) { return value.object() ? value.object()->items : value.items(); };
  const auto is_part_alike = [&](pickle::Value left, pickle::Value right) {
    return is_alike(left, right, values_left);
  };
  return outline(whole) == outline(other) && std::ranges::equal(parts(whole), parts(other), is_part_alike) &&
         (whole.instance() == nullptr ||
          (is_part_alike(whole.arguments(), other.arguments()) && is_part_alike(whole.state(), other.state())));
}

void fold_records(std::string_view input) {
  const auto run = [&](pickle::Machine& machine, const pickle::FoldRecord& fold_record) {
    Cursor cursor(input, "pickle");
    try {
      return std::pair(machine.run(cursor, pickle::Dialect::python, fold_record), std::string());
    } catch (const FormatError& error) {
      return std::pair(pickle::Value(), std::string(error.what()));
    }
  };
  pickle::Machine plain;
  pickle::Machine folding;
  const auto [whole, error] = run(plain, {});
  const auto [folded, folded_error] = run(folding, [](pickle::Value) { return pickle::Value::of_folded(0, 0); });
  int values_left = 1000;
  require(error == folded_error && is_alike(whole, folded, values_left), "folding records changes nothing else");
}

}  // namespace

void run_safetensors(std::string_view input) { exercise(weights_in("model.safetensors", input)); }

void run_torch(std::string_view input) { exercise(weights_in("pytorch_model.bin", input)); }

void run_pickle(std::string_view input) {
  static const Strings storages(24, std::string(sample_size, '\x3c'));
  fold_records(input);
  run_torch(torch_archive(std::string(input), storages));
}

void run_zip(std::string_view input) {
  const zip::Range archive{local_disk().open(scratch_file("archive.zip", input)), 0, input.size()};
  try {
    for (const zip::Entry& entry : zip::read_directory(archive).value_or(std::vector<zip::Entry>())) {
      const Storage storage = zip::locate(archive, entry);
      const std::uint64_t stored = storage.deflated_size.value_or(storage.size);
      require(storage.offset <= input.size() && stored <= input.size() - storage.offset, "an entry is in its archive");
      std::string bytes(std::min(storage.size, sample_size), '\0');
      storage.read(storage.size - bytes.size(), bytes);
      storage.read(0, bytes);
    }
  } catch (const FormatError& error) {
    require(!defect_of(error).message.empty(), "a refusal is explained");
  } catch (const DataFault& fault) {
    require(fault.kind() == DataFault::Kind::broken_compression, "data that does not inflate is malformed");
  }
}

void run_json(std::string_view input) {
  JsonFile config;
  config.text = Lazy(decode_text(Bytes(std::string(input))).text);
  JsonFile tokenizer = config;
  Index index{config};
  const auto refusal = defect_while([&] {
    json::parse(config);
    parse_tokenizer(tokenizer);
    parse_shard_index(index);
  });
  if (refusal) return;
  require(config.parses() == tokenizer.parses() && config.parses() == index.json.parses(), "readers agree on syntax");
  if (config.parses() && trim(config.text->view()).starts_with('{')) edit_members(config.text->view());
  index.entries = entries_in_text(index);
  rewrite_index(index);
}

}  // namespace ckpt_doctor::fuzz
