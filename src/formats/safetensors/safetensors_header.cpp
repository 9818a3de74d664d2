#include <array>
#include <map>

#include "base/limits.hpp"
#include "formats/json/json_stream.hpp"
#include "formats/safetensors/safetensors.hpp"

namespace ckpt_doctor::safetensors {
namespace {

// Follows serde's rules for the reference reader's structs: an entry may be an object or an array of its three
// fields, a dtype may be a string or {"F32": null}, and unknown fields are skipped.
class HeaderListener final : public json::Listener {
 public:
  // An entry takes at least 50 bytes, and what is reserved but not used is never touched.
  HeaderListener(std::size_t size, StoragePtr data) : data_(std::move(data)) {
    header_.entries.reserve(std::min<std::size_t>(size / 50, limits::tensor_count.most));
  }

  Header take() { return std::move(header_); }

 private:
  enum class Field { dtype, shape, offsets, unknown };

  void on_key(std::size_t depth, std::string_view key) override {
    if (depth == 1) {
      begin_member(key);
    } else if (in_metadata_) {
      metadata_key_ = key;
    } else if (depth == 2) {
      field_ = Field::unknown;
      if (key == "dtype") field_ = Field::dtype;
      if (key == "shape") field_ = Field::shape;
      if (key == "data_offsets") field_ = Field::offsets;
    } else if (field_ == Field::dtype) {
      if (depth != 3 || dtype_) reject("has an invalid dtype");
      set_dtype(key);
    }
  }

  void on_string(std::size_t depth, std::string_view text) override {
    if (in_metadata_ && depth == 2) {
      header_.metadata->insert_or_assign(metadata_key_, text);
      limits::metadata_entries.enforce(header_.metadata->size());
    } else if (begin_value(depth)) {
      if (depth != 2 || field_ != Field::dtype) reject_field();
      set_dtype(text);
    }
  }

  void on_unsigned(std::size_t depth, std::uint64_t number) override {
    if (!begin_value(depth)) return;
    if (depth == 3 && field_ == Field::shape) {
      shape_.push_back(number);
      limits::tensor_rank.enforce(shape_.size());
    } else if (depth == 3 && field_ == Field::offsets && offset_count_ < 2) {
      offsets_.at(offset_count_++) = number;
    } else {
      reject_field();
    }
  }

  void on_other(std::size_t depth, Other what) override {
    if (in_metadata_ && depth == 1 && what == Other::null) return;
    if (begin_value(depth) && !(depth == 3 && field_ == Field::dtype && what == Other::null)) reject_field();
  }

  void on_open(std::size_t depth, bool is_object) override {
    if (depth == 0 && is_object) return;
    if (depth == 1 && in_metadata_ && is_object) {
      header_.metadata.emplace();
    } else if (depth == 1 && !in_metadata_) {
      is_positional_ = !is_object;
    } else if (begin_value(depth)) {
      if (depth != 2 || is_object != (field_ == Field::dtype)) reject_field();
    }
  }

  void on_close(std::size_t depth) override {
    if (depth != 1 || in_metadata_) return;
    if (!dtype_) reject("has no dtype");
    if (!is_seen_[1]) reject("has no shape");
    if (offset_count_ != 2) reject("does not have two data_offsets");
    limits::tensor_count.enforce(header_.entries.size() + 1);
    // A reversed range wraps around here, and is refused once the entry is known not to be overridden.
    header_.entries.push_back({{.name = std::move(name_),
                                .dtype = *dtype_,
                                .stored_dtype = *dtype_,
                                .form = form_for(*dtype_),
                                .base = offsets_[0]},
                               offsets_[1] - offsets_[0]});
  }

  Shared<TensorForm> form_for(DType dtype) {
    constexpr std::size_t most_remembered = 256;
    auto& forms = forms_[dtype];
    if (forms.size() > most_remembered) forms.clear();
    const auto [form, is_new] = forms.try_emplace(shape_);
    if (is_new) {
      const std::uint64_t units = product(shape_) * info(dtype).bits / 8 / unit_size(dtype);
      form->second = Shared(TensorForm{shape_, {Piece{.storage = data_, .count = units}}});
    }
    return form->second;
  }

  void begin_member(std::string_view key) {
    limits::name_size.enforce(key.size());
    name_ = names_.add(key);
    in_metadata_ = key == "__metadata__";
    if (in_metadata_ && std::exchange(has_seen_metadata_, true)) malformed("has __metadata__ twice in its header");
    dtype_.reset();
    shape_.clear();
    is_seen_ = {};
    offset_count_ = position_ = 0;
  }

  // Whether the value belongs to a field that matters.
  bool begin_value(std::size_t depth) {
    if (depth == 0) malformed("has a header that is not a JSON object");
    if (in_metadata_) malformed("has __metadata__ that is not an object of strings");
    if (depth == 1) reject("is not an object");
    if (depth == 2 && is_positional_) {
      if (position_ == is_seen_.size()) reject("has too many fields");
      field_ = static_cast<Field>(position_++);
    }
    if (field_ == Field::unknown) return false;
    if (depth == 2 && std::exchange(is_seen_.at(static_cast<std::size_t>(field_)), true)) reject("repeats a field");
    return true;
  }

  void set_dtype(std::string_view name) {
    dtype_ = dtype_named(name);
    if (!dtype_) reject("has the unknown dtype " + std::string(name.substr(0, 40)));
  }

  [[noreturn]] void reject_field() const {
    constexpr std::array names{"dtype", "shape", "data_offsets"};
    reject(fmt::format("has an invalid {}", names.at(static_cast<std::size_t>(field_))));
  }

  [[noreturn]] void reject(std::string_view cause) const { malformed("has a header entry, {}, that {}", name_, cause); }

  StoragePtr data_;
  NamePool names_;
  std::map<DType, std::map<Shape, Shared<TensorForm>>> forms_;
  Header header_;
  bool in_metadata_ = false;
  bool has_seen_metadata_ = false;
  std::string metadata_key_;

  Name name_;
  bool is_positional_ = false;
  std::size_t position_ = 0;
  Field field_ = Field::unknown;
  std::array<bool, 3> is_seen_{};
  std::optional<DType> dtype_;
  Shape shape_;
  std::array<std::uint64_t, 2> offsets_{};
  std::size_t offset_count_ = 0;
};

}  // namespace

Header parse_header(const Bytes& text, StoragePtr data) {
  HeaderListener listener(text.view().size(), std::move(data));
  const std::string error = json::stream(text, json::Dialect::strict, listener);
  if (!error.empty()) malformed("has a header that is not valid JSON: {}", error);
  return listener.take();
}

}  // namespace ckpt_doctor::safetensors
