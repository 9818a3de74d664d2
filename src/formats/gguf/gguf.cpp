#include "formats/gguf/gguf.hpp"

#include <bit>
#include <nlohmann/json.hpp>

#include "base/wording.hpp"
#include "formats/gguf/keys.hpp"
#include "formats/identify.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::gguf {
namespace {

struct TypeTable {
  std::map<std::uint32_t, std::shared_ptr<const BlockEncoding>> types;  // one that llama.cpp has removed has no size
  Strings architectures;                                                // that llama.cpp has
};

const TypeTable& type_table() {
  static const TypeTable table = [] {
    const Json& all = json::table("gguf_types.json");
    TypeTable read{{}, all.at("architectures").get<Strings>()};
    for (const Json& row : all.at("types")) {
      read.types[row.at("id")] = std::make_shared<const BlockEncoding>(
          BlockEncoding{row.at("name"), row.value("block", 1U), row.value("bytes", 0U),
                        row.value("scales", std::vector<std::uint64_t>()),
                        static_cast<std::uint32_t>(std::stoul(row.value("exponent_bits", "7C00"), nullptr, 16))});
    }
    return read;
  }();
  return table;
}

bool is_ragged(const Shape& shape, const BlockEncoding& type) {
  return type.values > 1 && (shape.empty() || shape.back() % type.values != 0);
}

bool is_oversized(const Shape& shape) {
  double count = 1;
  for (const std::uint64_t size : shape) count *= static_cast<double>(std::max<std::uint64_t>(size, 1));
  return count > 0x1p56;
}

GgufKind kind_of(const GgufHeader& header, const std::vector<Tensor>& tensors) {
  const std::string type = header.text("general.type").value_or("");
  const std::string architecture = header.architecture();
  if (header.number("split.no") > 0 && header.number("split.count") > 1) return GgufKind::later_part;
  if (type == "adapter" || header.find("adapter.type") != nullptr) return GgufKind::lora;
  if (architecture == "clip") return GgufKind::projector;
  if (type == "imatrix" || architecture == "controlvector") return GgufKind::other;
  const bool has_tokenizer = header.tokens || header.find("tokenizer.ggml.model") != nullptr;
  if (has_tokenizer && tensors.empty() && header.number("split.count").value_or(0) < 2) return GgufKind::vocabulary;
  const bool has_its_names =
      std::ranges::any_of(tensors, [](const Tensor& tensor) { return tensor.name == "token_embd.weight"; });
  // Diffusion models, and the files of other programs, have neither.
  const bool is_for_llama_cpp = header.has_known_architecture || architecture.empty();
  return (is_for_llama_cpp && (has_tokenizer || has_its_names)) || (has_tokenizer && has_its_names) ? GgufKind::model
                                                                                                    : GgufKind::other;
}

class Reader {
 public:
  Reader(WeightFile& file, GgufHeader& header)
      : file_(file), header_(header), cursor_(*file.file, limits::gguf_header) {}

  void read() {
    read_version();
    const auto tensor_count = cursor_.read<std::uint64_t>();
    const auto key_count = cursor_.read<std::uint64_t>();
    constexpr std::uint64_t smallest_entry = 13;
    if (std::max(tensor_count, key_count) >> 32U != 0)
      malformed("counts {} tensors and {} keys, so its header is garbage", tensor_count, key_count);
    cursor_.require(smallest_entry * (tensor_count + key_count));
    limits::tensor_count.enforce(tensor_count);
    limits::metadata_entries.enforce(key_count);
    if (const Strings repeated = read_keys(cursor_, key_count, header_); !repeated.empty())
      refuse("repeats the key " + listing(repeated));
    const std::uint64_t table_start = cursor_.position();
    for (std::uint64_t i = 0; i < tensor_count; ++i) read_tensor();
    header_.tensor_table = {table_start, cursor_.position() - table_start};
    header_.has_known_architecture = contains(type_table().architectures, header_.architecture());
    header_.kind = kind_of(header_, file_.tensors);
    header_.is_whole = true;
    check_names_and_types();
    place_tensors();
  }

 private:
  void refuse(std::string message) { file_.defects.push_back({Defect::Kind::malformed, std::move(message)}); }

  void refuse_tensors(Strings names, std::string_view what) {
    if (!names.empty())
      file_.defects.push_back({Defect::Kind::malformed,
                               fmt::format("has {} {}", count_of(names.size(), "tensor"), what), std::move(names)});
  }

  void refuse_tensors_if(std::string_view what, bool (*test)(const Tensor&)) {
    Strings names;
    for (const Tensor& tensor : file_.tensors) {
      if (test(tensor)) names.emplace_back(tensor.name);
    }
    refuse_tensors(std::move(names), what);
  }

  void read_version() {
    cursor_.skip(signature.size());
    const auto version = cursor_.read<std::uint32_t>();
    if (version == 1) malformed("is of GGUF version 1, which llama.cpp no longer reads");
    if (version == 2U << 24U || version == 3U << 24U)
      malformed("is big-endian, so llama.cpp refuses it on x86 and Arm");
    if (version != 2 && version != 3) malformed("states GGUF version {}, and the latest is 3", version);
  }

  void read_tensor() {
    const std::string name = read_string(cursor_, limits::name_size.most);
    const auto rank = cursor_.read<std::uint32_t>();
    if (rank > limits::tensor_rank.most) malformed("gives {} {} dimensions", name.substr(0, 100), rank);
    Shape shape(rank);  // the file has the innermost axis first
    for (std::uint32_t axis = rank; axis-- > 0;) shape[axis] = cursor_.read<std::uint64_t>();
    const auto encoding = encoding_of(name, shape, cursor_.read<std::uint32_t>());
    const auto dtype = encoding->bytes > 0 ? dtype_named(encoding->name) : std::nullopt;
    Tensor tensor = make_tensor(names_.add(name), dtype.value_or(DType::u8), std::move(shape));
    if (!dtype) tensor.form.edit().blocks = encoding;
    offsets_.push_back(cursor_.read<std::uint64_t>());
    file_.tensors.edit().push_back(std::move(tensor));
  }

  // A tensor whose size cannot be known gets an encoding without one.
  std::shared_ptr<const BlockEncoding> encoding_of(const std::string& name, const Shape& shape, std::uint32_t id) {
    const auto known = type_table().types.find(id);
    const BlockEncoding* type = known != type_table().types.end() ? known->second.get() : nullptr;
    if (type == nullptr) {
      header_.of_unknown_types.push_back(name);
    } else if (type->bytes == 0) {
      misfits_[fmt::format("of the type {}, which llama.cpp has removed", type->name)].push_back(name);
    } else if (is_ragged(shape, *type)) {
      misfits_["whose rows are no whole number of blocks"].push_back(name);
    } else if (!is_oversized(shape)) {
      return known->second;
    }
    if (is_oversized(shape)) misfits_["of an impossible size"].push_back(name);
    return std::make_shared<const BlockEncoding>(
        BlockEncoding{type != nullptr ? type->name : fmt::format("type {}", id)});
  }

  // Other programs read GGUF with looser rules, as stable-diffusion.cpp does.
  [[nodiscard]] bool is_for_llama_cpp() const { return header_.kind != GgufKind::other; }

  void check_names_and_types() {
    refuse_tensors(TensorLookup(pointers_to(file_.tensors)).repeated_names(), "under a name that is taken");
    for (auto& [what, names] : misfits_) refuse_tensors(std::move(names), what);
    if (!is_for_llama_cpp()) return;
    refuse_tensors_if("with a name of more than 63 bytes", [](const Tensor& one) { return one.name.size() > 63; });
    refuse_tensors_if("of more than 4 dimensions", [](const Tensor& one) { return one.shape().size() > 4; });
    refuse_tensors_if("with a dimension of 0", [](const Tensor& one) { return contains(one.shape(), 0U); });
  }

  // Nothing when the places of the tensors cannot be known.
  std::optional<std::uint64_t> read_alignment() {
    constexpr std::uint64_t usual = 32;
    const GgufValue* value = header_.find("general.alignment");
    if (value == nullptr) return usual;
    if (!value->is(GgufScalar::u32))
      refuse(fmt::format("has general.alignment as {}, and llama.cpp aborts unless it is u32", value->type_name()));
    const std::uint64_t alignment = value->number().value_or(0);
    if (!std::has_single_bit(alignment) || alignment > UINT32_MAX) {
      if (value->is(GgufScalar::u32)) refuse(fmt::format("has an alignment of {}, which is no power of 2", alignment));
      return std::nullopt;
    }
    const bool is_mapped = header_.kind == GgufKind::model || header_.kind == GgufKind::later_part;
    if (is_mapped && !file_.tensors.empty() && padded(cursor_.position(), alignment) % usual != 0)
      refuse(fmt::format("has an alignment of {}, and llama.cpp aborts on data that is not aligned to 32", alignment));
    return alignment;
  }

  static std::uint64_t padded(std::uint64_t size, std::uint64_t alignment) {
    return checked_sum(size, alignment - 1) / alignment * alignment;
  }

  void place_tensors() {
    const auto alignment = read_alignment();
    if (!alignment) return;
    const std::uint64_t start = padded(cursor_.position(), *alignment);
    header_.alignment = *alignment;
    header_.values_start = std::min(start, file_.file->size());
    const std::uint64_t available = file_.file->size() - header_.values_start;
    const auto storage = std::make_shared<const Storage>(Storage{file_.file, start, available});
    Strings misplaced;
    Strings lost;
    std::uint64_t end = 0;
    // A tensor is in place after the one before it, where that is or where it should be. So one fault counts once.
    std::optional<std::uint64_t> wanted = 0;
    std::optional<std::uint64_t> after_last = 0;
    for (std::size_t i = 0; i < offsets_.size(); ++i) {
      Tensor& tensor = file_.tensors.edit()[i];
      const bool has_size = tensor.blocks() == nullptr || tensor.blocks()->bytes > 0;
      const bool is_in_place = !wanted || offsets_[i] == wanted || offsets_[i] == after_last;
      const bool is_misplaced =
          offsets_[i] >> 62U != 0 || offsets_[i] % *alignment != 0 || (!is_in_place && is_for_llama_cpp());
      if (is_misplaced) misplaced.emplace_back(tensor.name);
      const std::uint64_t offset = is_misplaced ? wanted.value_or(0) : offsets_[i];
      end = std::max(end, checked_sum(offset, tensor.byte_size()));
      if (offset + tensor.byte_size() > available) lost.emplace_back(tensor.name);
      if (has_size) tensor.form.edit().pieces.push_back({storage, offset, 0, product(tensor.grid()), nullptr});
      const std::uint64_t size = padded(tensor.byte_size(), *alignment);
      wanted = has_size ? std::optional(checked_sum(offset, size)) : std::nullopt;
      after_last = offsets_[i] + size;
    }
    refuse_tensors(std::move(misplaced), "whose offset is not where the tensor before it ends");
    if (!lost.empty())
      file_.defects.push_back(
          {Defect::Kind::truncated,
           fmt::format("is cut short: the last {} are missing, with {}", human_size(start + end - file_.file->size()),
                       count_of(lost.size(), "tensor")),
           std::move(lost)});
  }

  WeightFile& file_;
  GgufHeader& header_;
  FileCursor cursor_;
  NamePool names_;
  std::vector<std::uint64_t> offsets_;
  std::map<std::string, Strings> misfits_;  // tensors, by what is wrong with them
};

Defect what_stands_in(std::string_view start, std::uint64_t size) {
  if (auto stub = identify_stub(start, size, false)) return std::move(*stub);
  if (signature.starts_with(start)) return {Defect::Kind::truncated, "ends in the middle of its header"};
  if (identify_other_tool(start) == "GGML")
    return {Defect::Kind::malformed, "is in GGML's older format, which llama.cpp no longer reads"};
  if (identify(start) == Content::safetensors)
    return {Defect::Kind::malformed, "is a safetensors file under the wrong name"};
  return {Defect::Kind::malformed, "does not begin with GGUF's signature"};
}

}  // namespace

void read(WeightFile& file) {
  const std::string start = file.file->peek(0, identifying_size);
  if (!start.starts_with(signature)) return file.defects.push_back(what_stands_in(start, file.file->size()));

  const auto header = std::make_shared<GgufHeader>();
  file.header = header;
  try {
    Reader(file, *header).read();
  } catch (const FormatError& error) {
    file.defects.push_back(defect_of(error));
    if (header->is_whole) return;
    file.tensors = {};
    header->of_unknown_types.clear();
  }
}

}  // namespace ckpt_doctor::gguf
