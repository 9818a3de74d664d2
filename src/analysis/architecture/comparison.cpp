#include "analysis/architecture/comparison.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "analysis/architecture/dispensable.hpp"
#include "analysis/architecture/needs.hpp"
#include "analysis/architecture/quantization.hpp"
#include "analysis/architecture/skipped.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::architecture {
namespace {

using NameSet = std::unordered_set<std::string_view>;

bool is_within(std::string_view name, const NameSet& modules) {
  if (modules.empty()) return false;
  while (!name.empty() && !modules.contains(name)) name = owner_of(name);
  return modules.contains(name);
}

bool matches_any(const std::vector<std::string>& globs, std::string_view name) {
  return std::any_of(globs.begin(), globs.end(), [&](const std::string& glob) { return matches_glob(glob, name); });
}

bool has_shape(const StoredTensor& tensor, const List& shape) {
  return std::equal(shape.begin(), shape.end(), tensor.shape.begin(), tensor.shape.end(),
                    [](const Value& axis, std::uint64_t size) {
                      return axis.is<Unknown>() || static_cast<std::uint64_t>(axis.integer()) == size;
                    });
}

// "model.layers.3.mlp" for any tensor below that.
std::string_view block_of(std::string_view name) {
  const std::size_t index_end = name.find('.', name.find_first_of("0123456789"));
  return index_end == std::string_view::npos ? name : name.substr(0, name.find('.', index_end + 1));
}

std::string module_pattern(std::string_view name) {
  std::string pattern(owner_of(name));
  std::erase_if(pattern, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return pattern;
}

// "3.down_proj" for a tensor of that module in layer 3, wherever in the layer it is.
std::string numbered_leaf(std::string_view name) {
  std::string key(owner_of(owner_of(name)));
  std::erase_if(key, [](unsigned char letter) { return std::isdigit(letter) == 0; });
  return key.append(".").append(last_segment(owner_of(name)));
}

class Comparison : public NeedsVisitor {
 public:
  Comparison(const nlohmann::json& config, StoredTensors& tensors, Release release, std::string_view class_name)
      : config_(config), tensors_(tensors), release_(release), class_name_(class_name), is_taken_(tensors.size()) {}

  void begin(std::string_view base_prefix, bool model_has_prefix) override {
    if (base_prefix.empty()) return;
    prefix_ = std::string(base_prefix) + '.';
    const bool stored_has_prefix = tensors_.any_starts_with(prefix_);
    // Version 4 decides once for the whole checkpoint, version 5 for each name.
    lacks_prefix_ = model_has_prefix && !stored_has_prefix;
    may_lack_prefix_ = lacks_prefix_ || is_version_5(release_);
    may_have_extra_prefix_ = stored_has_prefix && (!model_has_prefix || is_version_5(release_));
  }

  bool is_stored(Spellings names) override {
    return locate(names, [&](std::string_view name) { return find_any_form(tensors_, name); }).has_value();
  }

  bool takes_series(const Series& series) override {
    const std::vector<std::uint32_t>* places = lacks_prefix_ ? nullptr : tensors_.find_series(series);
    if (places == nullptr) return false;
    for (const std::size_t stored : *places) take(stored, true);
    return true;
  }

  void tensor(const NeededTensor& needed) override {
    std::optional<std::size_t> misshapen;
    std::optional<std::size_t> stored = locate(needed.names, [&](std::string_view name) -> std::optional<std::size_t> {
      const auto found = tensors_.find(name);
      if (!found || !needed.shape || has_shape(tensors_[*found], *needed.shape)) return found;
      if (!misshapen) misshapen = found;
      return std::nullopt;
    });
    if (stored) {
      const StoredTensor tensor = tensors_[*stored];
      audit_.has_packed_weights |= !tensor.is_plain_float && tensor.shape.size() > 1 && tensor.name.ends_with("weight");
      take(*stored, known_shape(needed.shape).has_value());
    } else if ((stored = misshapen)) {
      take_misshapen(*stored, *needed.shape);
    } else if ((stored = locate(needed.names, [&](auto name) { return find_packed_form(tensors_, name); }))) {
      take_packed(*stored, needed.shape);
    }
    if (stored && lacks_prefix_ && !needed.names.back().starts_with(prefix_)) heads_.push_back(*stored);
    if (!needed.is_repeated) {
      singles_[needed.names.back()] = {stored, stored ? std::string(tensors_.name(*stored)) : spell(needed.names)};
    }
    if (!stored && needed.is_required) add_missing(needed);
    lacks_repeated_optional_ |= !stored && !needed.is_required && needed.is_repeated;
  }

  Audit finish(const Needs& needs) {
    drop_repeated_missing();
    resolve_ties(needs.ties);
    condemn_half_pooler();
    audit_.relies_on_tied_layers = needs.flag_ties_layers && lacks_repeated_optional_;
    sort_out_the_rest(needs);
    if (!is_version_5(release_)) note_bare_body();
    if (lacks_prefix_ && bare_modules_.empty()) audit_.lost_prefix = prefix_;
    if (2 * with_extra_prefix_ > audit_.matched) audit_.extra_prefix = prefix_;
    if (audit_.has_packed_weights) excuse_repacked_blocks();
    if (audit_.unexpected_count() > 0 && !audit_.missing.empty()) {
      // Version 4 renames only by prefix, whichever the nested model is.
      if (needs.has_swapped_model && is_version_5(release_))
        throw Undecidable("the names of an unusual nested model were not verified");
      if (is_mlx_) throw Undecidable("MLX stores this model under names of its own");
    }
    std::sort(audit_.unverified.begin(), audit_.unverified.end());
    return std::move(audit_);
  }

 private:
  struct Single {
    std::optional<std::size_t> stored;
    std::string name;
  };

  template <typename Find>
  std::optional<std::size_t> locate(Spellings names, Find find) {
    for (const std::string& name : names) {
      if (const auto found = find(std::string_view(name))) return found;
    }
    for (const std::string& name : names) {
      if (may_lack_prefix_ && name.starts_with(prefix_)) {
        if (const auto found = find(std::string_view(name).substr(prefix_.size()))) {
          bare_modules_.insert(first_segment(tensors_.name(*found)));
          return found;
        }
      }
      if (!may_have_extra_prefix_) continue;
      if (const auto found = find(std::string_view(prefix_ + name))) {
        ++with_extra_prefix_;
        return found;
      }
    }
    return std::nullopt;
  }

  std::string spell(Spellings names) {
    const std::string& name = tensors_.likeliest(names);
    if (lacks_prefix_ && name.starts_with(prefix_) && tensors_.size() > 0) return name.substr(prefix_.size());
    return 2 * with_extra_prefix_ > audit_.matched ? prefix_ + name : name;
  }

  bool take(std::size_t stored, bool is_verified) {
    if (is_taken_[stored]) return false;
    is_taken_[stored] = true;
    ++audit_.matched;
    if (!is_verified) audit_.unverified.push_back(stored);
    return true;
  }

  void take_packed(std::size_t stored, const List* shape) {
    audit_.has_packed_weights = true;
    packed_.push_back(stored);
    if (const Shape sizes = known_shape(shape).value_or(Shape()); take(stored, false) && !sizes.empty())
      audit_.packed.push_back({stored, product(sizes), sizes.back()});
  }

  void take_misshapen(std::size_t stored, const List& shape) {
    const StoredTensor tensor = tensors_[stored];
    const bool is_packed =
        (is_quantized_ && !tensor.is_plain_float) || (is_mlx_ && shape.size() > 2) || has_scales(tensors_, tensor.name);
    if (is_packed && shape.size() > 1) return take_packed(stored, &shape);
    const bool can_be_stated = known_shape(&shape) || shape.size() == tensor.shape.size();
    if (!take(stored, can_be_stated) || !can_be_stated) return;
    Misshapen& fault = audit_.misshapen.emplace_back(Misshapen{stored, {}, {}});
    for (std::size_t at = 0; at < shape.size(); ++at) {
      const Value& axis = shape[at];
      fault.expected.push_back(axis.is<Unknown>() ? tensor.shape[at] : static_cast<std::uint64_t>(axis.integer()));
      fault.axis_fields.push_back(axis.origin && !axis.is<Unknown>() ? *axis.origin : "");
    }
  }

  void add_missing(const NeededTensor& needed) {
    if (!dispensable_) dispensable_.emplace(release_, class_name_, config_);
    const bool is_bare = lacks_prefix_ && tensors_.likeliest(needed.names).starts_with(prefix_);
    audit_.missing.push_back({spell(needed.names), known_shape(needed.shape).value_or(Shape()),
                              dispensable_->absence_of(needed.names.back()), is_bare});
    if (needed.whole.empty() || needed.whole.back() == last_whole_) return;
    last_whole_ = needed.whole.back();
    audit_.missing_wholes.push_back({spell(needed.whole), {}, Absence::damage, is_bare});
  }

  // Several tensors in memory may be cut from one on disk.
  void drop_repeated_missing() {
    std::vector<Missing>& missing = audit_.missing;
    std::vector<bool> is_repeated(missing.size());
    const NameIndex index(
        missing.size(), [&](std::size_t at) { return std::string_view(missing[at].name); },
        [&](std::size_t at) { is_repeated[at] = true; });
    std::erase_if(missing,
                  [&](const Missing& one) { return is_repeated[static_cast<std::size_t>(&one - missing.data())]; });
  }

  void resolve_ties(const std::vector<NeededTie>& ties) {
    std::set<std::string_view> supplied;  // by name in memory
    for (const auto& [name, single] : singles_) {
      if (single.stored) supplied.insert(name);
    }
    for (std::size_t known = 0; known != supplied.size();) {
      known = supplied.size();
      for (const NeededTie& tie : ties) {
        // A nested model of another type may call the source something else.
        const bool has_source = supplied.contains(tie.source) || !singles_.contains(tie.source);
        if (tie.active != false && (has_source || supplied.contains(tie.alias)))
          supplied.insert({tie.source, tie.alias});
      }
    }
    for (const NeededTie& tie : ties) {
      const auto source = singles_.find(tie.source);
      const auto alias = singles_.find(tie.alias);
      for (const auto& end : {source, alias}) {
        if (end == singles_.end() || end->second.stored || !supplied.contains(end->first)) continue;
        std::erase_if(audit_.missing, [&](const Missing& missing) { return missing.name == end->second.name; });
      }
      if (source != singles_.end() && alias != singles_.end() && tie.active) {
        audit_.ties.push_back({source->second.name, alias->second.name, *tie.active, tie.flags});
      }
    }
  }

  // A model is built with its pooler or without it, so half of one was lost.
  void condemn_half_pooler() {
    for (Missing& missing : audit_.missing) {
      if (missing.absence == Absence::pooler && tensors_.any_starts_with(std::string(owner_of(missing.name)) + '.'))
        missing.absence = Absence::damage;
    }
  }

  // A name that the body has too is taken for the body's.
  void note_bare_body() {
    std::erase_if(heads_,
                  [&](std::size_t stored) { return bare_modules_.contains(first_segment(tensors_.name(stored))); });
    if (!bare_modules_.empty() && !heads_.empty())
      audit_.bare_body = {prefix_, {bare_modules_.begin(), bare_modules_.end()}, heads_};
  }

  // Some modules have a parameter of that name, so it counts only beside a quantized weight.
  bool is_bare_scale(std::string_view name) const {
    const auto weight =
        name.ends_with(".scale") ? tensors_.find(std::string(owner_of(name)) + ".weight") : std::nullopt;
    return weight && !tensors_[*weight].is_plain_float;
  }

  void sort_out_the_rest(const Needs& needs) {
    const NameSet opaque(needs.opaque_modules.begin(), needs.opaque_modules.end());
    NameSet packed_modules;
    for (const std::size_t stored : packed_) packed_modules.insert(owner_of(tensors_.name(stored)));
    for (std::size_t stored = 0; stored < is_taken_.size(); ++stored) {
      if (is_taken_[stored]) continue;
      const std::string_view name = tensors_.name(stored);
      const auto in_any_form = [&](auto test) {
        return test(name) || (may_lack_prefix_ && test(std::string_view(prefix_ + std::string(name)))) ||
               (may_have_extra_prefix_ && name.starts_with(prefix_) && test(name.substr(prefix_.size())));
      };
      const auto is_admitted = [&](auto form) { return is_within(form, opaque) || matches_any(needs.accepted, form); };
      if (((is_quantized_ || audit_.has_packed_weights) && (is_quantizer_state(name) || is_bare_scale(name))) ||
          is_within(name, packed_modules)) {
        audit_.has_packed_weights = true;
        take(stored, true);
      } else if (in_any_form(is_admitted)) {
        if (lacks_prefix_ && !is_admitted(name)) bare_modules_.insert(first_segment(name));
        take(stored, false);
      } else {
        const bool is_skipped = is_always_skipped(name, config_) ||
                                in_any_form([&](auto form) { return matches_any(needs.ignored, form); });
        audit_.unexpected.push_back({stored, is_skipped});
      }
    }
  }

  // Quantizers may split fused experts or fuse projections. Packed tensors of modules that the model does not have,
  // in a block that lacks others, are taken for that, unless they look like a missing module under another name.
  void excuse_repacked_blocks() {
    std::set<std::string> missing_modules;
    NameSet incomplete;
    for (const Missing& missing : audit_.missing) {
      missing_modules.insert({module_pattern(missing.name), numbered_leaf(missing.name)});
      incomplete.insert(block_of(missing.name));
    }
    NameSet repacked;
    for (const Unexpected& stranger : audit_.unexpected) {
      const StoredTensor tensor = tensors_[stranger.stored];
      if (!tensor.is_plain_float && incomplete.contains(block_of(tensor.name)) &&
          !missing_modules.contains(module_pattern(tensor.name)) &&
          !missing_modules.contains(numbered_leaf(tensor.name))) {
        repacked.insert(block_of(tensor.name));
      }
    }
    std::erase_if(audit_.missing, [&](const Missing& missing) { return repacked.contains(block_of(missing.name)); });
    std::erase_if(audit_.unexpected, [&](const Unexpected& stranger) {
      return repacked.contains(block_of(tensors_.name(stranger.stored))) && take(stranger.stored, false);
    });
  }

  const nlohmann::json& config_;
  StoredTensors& tensors_;
  Release release_;
  std::string_view class_name_;
  std::optional<Dispensable> dispensable_;  // looked up only when something is absent
  bool is_quantized_ = declares_quantization(config_);
  bool is_mlx_ = declares_mlx_quantization(config_);
  std::string prefix_;
  std::string last_whole_;
  bool lacks_prefix_ = false;
  bool may_lack_prefix_ = false;
  bool may_have_extra_prefix_ = false;
  bool lacks_repeated_optional_ = false;
  std::size_t with_extra_prefix_ = 0;
  std::set<std::string_view> bare_modules_;  // where tensors were found without the prefix
  std::vector<std::size_t> heads_;           // stored, and outside the base model
  std::vector<bool> is_taken_;
  std::vector<std::size_t> packed_;
  std::map<std::string, Single> singles_;  // the tensors that a tie can name, by name in memory
  Audit audit_;
};

}  // namespace

Audit compare(const nlohmann::json& config, StoredTensors& tensors, Release release, std::string_view class_name) {
  Comparison comparison(config, tensors, release, class_name);
  return comparison.finish(list_needs(release, class_name, config, comparison));
}

}  // namespace ckpt_doctor::architecture
