#include "support/state_dict.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "support/files.hpp"

namespace ckpt_doctor::testing {
namespace {

std::pair<nlohmann::json, std::string> header_and_data(const std::string& path) {
  const std::string bytes = read_whole_file(path);
  std::uint64_t size = 0;
  std::memcpy(&size, bytes.data(), std::min(bytes.size(), sizeof size));
  return {nlohmann::json::parse(bytes.substr(sizeof size, size)), bytes.substr(sizeof size + size)};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Array& array) {
  return out << info(array.dtype).name << shape_text(array.shape) << " with CRC " << crc32_of(array.bytes);
}

std::string Dice::bytes(std::uint64_t count) {
  std::string drawn(count, '\0');
  for (char& byte : drawn) byte = static_cast<char>(engine_());
  return drawn;
}

Array Dice::floats(const Shape& shape) {
  std::vector<std::uint32_t> bits(product(shape));
  for (std::uint32_t& value : bits) value = static_cast<std::uint32_t>(between(0x3F800000, 0x3FFFFFFF));
  return {DType::f32, shape, raw_bytes(bits)};
}

void put_file(const std::string& path, std::string_view bytes) {
  std::filesystem::create_directories(parent_of(path));
  std::filesystem::remove(path);
  write_whole_file(path, bytes);
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

std::string safetensors_with_header(std::string_view header, std::string_view data) {
  return raw_bytes<std::uint64_t>({header.size()}).append(header).append(data);
}

std::string safetensors_of(const StateDict& tensors, std::string_view metadata) {
  nlohmann::json header{{"__metadata__", nlohmann::json::parse(metadata)}};
  std::string data;
  for (const auto& [name, array] : tensors) {
    header[name] = {{"dtype", info(array.dtype).name},
                    {"shape", array.shape},
                    {"data_offsets", {data.size(), data.size() + array.bytes.size()}}};
    data += array.bytes;
  }
  return safetensors_with_header(header.dump(), data);
}

std::string index_of(const std::map<std::string, StateDict>& shards) {
  nlohmann::json index;
  std::size_t size = 0;
  for (const auto& [file, tensors] : shards) {
    for (const auto& [name, array] : tensors) {
      index["weight_map"][name] = file;
      size += array.bytes.size();
    }
  }
  index["metadata"]["total_size"] = size;
  return index.dump(2);
}

StateDict load_safetensors(const std::string& path) {
  const auto [header, data] = header_and_data(path);
  StateDict tensors;
  std::size_t covered = 0;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    const nlohmann::json& entry = item.value();
    const auto range = entry.at("data_offsets").get<Shape>();
    const auto dtype = dtype_named(entry.at("dtype").get<std::string>());
    if (!dtype) fail("{} gives {} an unknown dtype", path, item.key());
    tensors[item.key()] = {*dtype, entry.at("shape").get<Shape>(), data.substr(range.at(0), range.at(1) - range[0])};
    covered += range[1] - range[0];
  }
  if (covered != data.size()) fail("the header of {} does not cover its data", path);
  return tensors;
}

std::map<std::string, std::string> load_metadata(const std::string& path) {
  return header_and_data(path).first.value("__metadata__", std::map<std::string, std::string>());
}

Strings saved_files(const std::string& folder, const std::string& stem) {
  const std::string single = join_path(folder, stem + ".safetensors");
  if (status_of(single).exists()) return {single};

  const auto listed = nlohmann::json::parse(read_whole_file(single + ".index.json")).at("weight_map");
  std::set<std::string> names;
  for (const nlohmann::json& name : listed) names.insert(name.get<std::string>());
  Strings paths;
  nlohmann::json found;
  for (const std::string& name : names) {
    paths.push_back(join_path(folder, name));
    for (const auto& tensor : load_safetensors(paths.back())) {
      if (found.contains(tensor.first)) fail("{} is in two shards", tensor.first);
      found[tensor.first] = name;
    }
  }
  if (found != listed) fail("the index in {} does not say what its shards hold", folder);
  return paths;
}

StateDict load_saved(const std::string& folder, const std::string& stem) {
  StateDict tensors;
  for (const std::string& path : saved_files(folder, stem)) tensors.merge(load_safetensors(path));
  return tensors;
}

}  // namespace ckpt_doctor::testing
