#include "support/torch_save.hpp"

#include <fmt/format.h>

#include "base/checksum.hpp"

namespace ckpt_doctor::testing {
namespace {

// Little-endian numbers, each with its width in bytes.
std::string packed(std::initializer_list<std::pair<std::size_t, std::uint64_t>> numbers) {
  std::string bytes;
  for (const auto& [width, number] : numbers) bytes += raw_bytes<std::uint64_t>({number}).substr(0, width);
  return bytes;
}

std::string tuple_of_sizes(const Shape& sizes) { return py::tuple(transformed(sizes, py::integer)); }

}  // namespace

namespace py {

std::string integer(std::uint64_t number) { return "J" + packed({{4, number}}); }
std::string text(std::string_view utf8) { return "X" + packed({{4, utf8.size()}}).append(utf8); }
std::string global(std::string_view module, std::string_view name) { return fmt::format("c{}\n{}\n", module, name); }
std::string tuple(const Strings& items) { return "(" + join(items, "") + "t"; }
std::string list(const Strings& items) { return "](" + join(items, "") + "e"; }

std::string dict(const Items& items) {
  std::string opcodes = "}(";
  for (const auto& [key, value] : items) opcodes.append(key).append(value);
  return opcodes + "u";
}

std::string fields(const Items& items) {
  Items keyed;
  for (const auto& [key, value] : items) keyed.emplace_back(text(key), value);
  return dict(keyed);
}

std::string call(const std::string& callable, const Strings& arguments) { return callable + tuple(arguments) + "R"; }
std::string instance(const std::string& type, const std::string& state) { return type + ")\x81" + state + "b"; }
std::string size(const Shape& shape) { return call(global("torch", "Size"), {tuple_of_sizes(shape)}); }

std::string dumps(const std::string& value, int protocol) {
  const std::string frame = protocol >= 4 ? "\x95" + packed({{8, value.size() + 1}}) : "";
  return std::string{'\x80', static_cast<char>(protocol)} + frame + value + ".";
}

}  // namespace py

std::string zip_of(const std::vector<ZipEntry>& entries, const ZipStyle& style) {
  const auto narrow = [&](std::uint64_t number) { return style.is_zip64 ? UINT64_MAX : number; };
  std::string body;
  std::string directory;
  for (const auto& [name, data, inflated_size] : entries) {
    const std::uint64_t size = inflated_size.value_or(data.size());
    const std::uint32_t crc = style.has_crcs ? crc32_of(data) : 0;
    const std::uint64_t offset = body.size();
    const std::string method_and_time =
        packed({{2, 45}, {2, style.has_descriptors ? 0x808 : 0}, {2, inflated_size ? 8 : 0}, {4, 0}});
    const std::string sums = packed({{4, crc}, {4, data.size()}, {4, size}});
    // Only the local header has this padding, so the data cannot be found from the directory alone.
    const std::string padding = "FB" + packed({{2, 3}}) + "ZZZ";
    body += join({"PK\3\4", method_and_time, style.has_descriptors ? std::string(sums.size(), '\0') : sums,
                  packed({{2, name.size()}, {2, padding.size()}}), name, padding, data},
                 "");
    if (style.has_descriptors) body.append("PK\7\10").append(sums);

    const std::string extra = style.is_zip64 ? packed({{2, 1}, {2, 24}, {8, size}, {8, data.size()}, {8, offset}}) : "";
    directory += join(
        {"PK\1\2", packed({{2, 45}}), method_and_time, packed({{4, crc}, {4, narrow(data.size())}, {4, narrow(size)}}),
         packed({{2, name.size()}, {2, extra.size()}, {6, 0}, {4, 0}, {4, narrow(offset)}}), name, extra},
        "");
  }
  const std::uint64_t count = entries.size();
  std::string end;
  if (style.is_zip64) {
    end += "PK\6\6" + packed({{8, 44}, {2, 45}, {2, 45}, {8, 0}, {8, count}, {8, count}});
    end += packed({{8, directory.size()}, {8, body.size()}});
    end += "PK\6\7" + packed({{4, 0}, {8, body.size() + directory.size()}, {4, 1}});
  }
  end += "PK\5\6" + packed({{4, 0}, {2, narrow(count)}, {2, narrow(count)}, {4, narrow(directory.size())}});
  return body + directory + end + packed({{4, narrow(body.size())}, {2, style.comment.size()}}) + style.comment;
}

std::string TorchSave::storage(DType dtype, const std::string& bytes) {
  storages_.push_back(bytes);
  return py::tuple({py::text("storage"), py::global("torch", std::string(info(dtype).storage_name) + "Storage"),
                    py::text(std::to_string(storages_.size() - 1)), py::text("cpu"),
                    py::integer(bytes.size() / unit_size(dtype))}) +
         "Q";
}

std::string TorchSave::view(const std::string& storage, std::uint64_t offset, const Shape& shape,
                            const Shape& strides) {
  return py::call(py::global("torch._utils", "_rebuild_tensor_v2"),
                  {storage, py::integer(offset), tuple_of_sizes(shape), tuple_of_sizes(strides), "\x89",
                   py::call(py::global("collections", "OrderedDict"), {})});
}

std::string TorchSave::tensor(const Array& array) {
  return view(storage(array.dtype, array.bytes), 0, array.shape, contiguous_strides(array.shape));
}

std::string TorchSave::state_dict(const StateDict& tensors) {
  py::Items items;
  for (const auto& [name, array] : tensors) items.emplace_back(name, tensor(array));
  return py::fields(items);
}

std::string TorchSave::archive(const std::string& value, int protocol, const ZipStyle& style) const {
  std::vector<ZipEntry> entries{{"archive/data.pkl", py::dumps(value, protocol)}};
  for (std::size_t key = 0; key < storages_.size(); ++key)
    entries.push_back({fmt::format("archive/data/{}", key), storages_[key]});
  entries.push_back({"archive/version", "3\n"});
  return zip_of(entries, style);
}

std::string torch_file_of(const StateDict& tensors, int protocol) {
  TorchSave save;
  const std::string value = save.state_dict(tensors);
  return save.archive(value, protocol);
}

}  // namespace ckpt_doctor::testing
