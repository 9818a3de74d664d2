#include "analysis/architecture/needs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analysis/architecture/audit.hpp"
#include "analysis/architecture/evaluator.hpp"
#include "base/limits.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::architecture {
namespace {

constexpr auto most_tensors = static_cast<double>(limits::described_tensors.most);
// Loops whose rounds yield nothing cost time too.
constexpr std::int64_t most_rounds = 8'000'000;
constexpr int deepest_nesting = 4;

// Layers that share one tensor store it under any one of their names.
struct SharedTensor {
  std::vector<std::string> first_names;
  bool has_stored_copy = false;
};

// Tensors whose names differ only in their indices.
struct TensorGroup {
  std::string_view kind;
  std::vector<std::string> templates;
  const Expression* shape = nullptr;
  std::vector<const Expression*> steps;
  std::vector<const Expression*> holes;
  std::string_view auto_class;
  std::vector<TensorGroup> pieces;
  std::vector<std::string> names;    // the templates as last filled, kept for their capacity
  std::vector<SharedTensor> shared;  // the layers take turns at these
  std::size_t sharing_layers = 0;
  Spellings whole;  // of a piece
  std::size_t part = 0;
};

[[noreturn]] void reject_size() { throw Oversized("the config " + limits::described_tensors.complaint()); }

// Appends, or moves to the end, so that the name in memory stays last.
void add_spelling(std::vector<std::string>& spellings, std::string spelling, bool is_last) {
  const bool is_new = !contains(spellings, spelling);
  if (is_new || (is_last && spellings.back() != spelling)) spellings.push_back(std::move(spelling));
}

std::vector<std::string> compose_names(Spellings owners, std::string_view prefix_cell, std::string_view name_cell) {
  const std::vector<std::string_view> prefixes = split(prefix_cell, '|');
  const std::vector<std::string_view> names = split(name_cell, '|');
  const std::size_t slots = std::max(prefixes.size(), names.size());
  std::vector<std::string> spellings;
  for (const std::string& owner : owners) {
    for (std::size_t slot = 0; slot < slots; ++slot) {
      std::string spelling = owner.empty() ? owner : owner + '.';
      spelling.append(prefixes[std::min(slot, prefixes.size() - 1)]).append(names[std::min(slot, names.size() - 1)]);
      add_spelling(spellings, std::move(spelling), &owner == &owners.back() && slot + 1 == slots);
    }
  }
  return spellings;
}

class NeedsLister {
 public:
  NeedsLister(Release release, NeedsVisitor& visitor) : release_(release), visitor_(visitor) {}

  Needs list(std::string_view class_name, const nlohmann::json& json) {
    const Record entry = class_entry(class_name);
    const std::string base_prefix(entry[0][2]);
    const std::string root[] = {""};
    std::vector<TensorGroup> groups = read_groups(entry, root);
    visitor_.begin(entry[0][2], std::any_of(groups.begin(), groups.end(), [&](const TensorGroup& group) {
                     return (group.templates.back() + '.').starts_with(base_prefix + '.');
                   }));
    needs_.config_class = entry[0][1];
    shared_sets_ = std::max<std::uint64_t>(json::find_unsigned(json, "/num_mem_blocks").value_or(1), 1);
    list_model(entry, groups, root, evaluator_.load(needs_.config_class, json));
    return std::move(needs_);
  }

 private:
  Record class_entry(std::string_view class_name) const {
    std::optional<Record> entry = find_record(release_, "class", class_name);
    if (!entry && release_ == Release::diffusers)
      throw Undecidable(fmt::format("{} is not among the models of diffusers", class_name));
    if (!entry) {
      const char* version = !is_known_class(class_name) ? "" : is_version_5(release_) ? " 5" : " 4";
      throw Undecidable(fmt::format("transformers{} has no class {}", version, class_name));
    }
    if (entry->at(0)[0] == "unknown") throw Undecidable(fmt::format("the table does not describe {}", class_name));
    return std::move(*entry);
  }

  std::vector<TensorGroup> read_groups(const Record& entry, Spellings owners) {
    std::vector<TensorGroup> groups;
    for (const Row& use : entry) {
      if (use[0] != "use") continue;
      TensorGroup within;
      for (const Row& row : shared_record(use[1])) {
        if (row[0] == "within") {
          within.steps = parser_.parse_all(row[1]);
          within.holes = parser_.parse_all(row[2]);
          continue;
        }
        const bool is_piece = row[0] == "piece";
        TensorGroup& group = (is_piece ? groups.back().pieces : groups).emplace_back();
        group.kind = row[0];
        group.templates = compose_names(owners, use[2], row[1]);
        group.shape = row[2].empty() ? nullptr : &parser_.parse(row[2]);
        group.steps = is_piece ? parser_.parse_all(row[3]) : within.steps;
        group.holes = is_piece ? parser_.parse_all(row[4]) : within.holes;
        group.auto_class = row[3];
      }
    }
    return groups;
  }

  void list_model(const Record& entry, std::vector<TensorGroup>& groups, Spellings owners, Config& config) {
    for (const TensorGroup& group : groups) estimated_ += group.kind == "opaque" ? 0 : estimate(group, config);
    if (estimated_ > most_tensors) reject_size();
    for (TensorGroup& group : groups) {
      expand(group, config, 0, 0, group.kind != "optional");
      for (const SharedTensor& shared : group.shared) {
        if (!shared.first_names.empty() && !shared.has_stored_copy)
          visitor_.tensor({shared.first_names, nullptr, true, true});
      }
    }

    const std::string owner = owners.back().empty() ? "" : owners.back() + '.';
    const std::string_view anywhere = owner.empty() ? "" : "*";
    for (const Row& row : entry) {
      if (row[0] == "tie") {
        const Expression& condition = parser_.parse(row[3]);
        const Value active = evaluator_.evaluate(condition, config);
        needs_.ties.push_back({owner + std::string(row[1]), owner + std::string(row[2]),
                               active.is<Unknown>() ? std::nullopt : std::optional(evaluator_.is_true(active)),
                               evaluator_.tie_flags(condition, config)});
      } else if (row[0] == "tied-layers") {
        needs_.flag_ties_layers = true;
      } else if (row[0] == "accept" || row[0] == "ignore") {
        for (std::size_t cell = 1; cell < row.size(); ++cell) {
          (row[0] == "accept" ? needs_.accepted : needs_.ignored).push_back(fmt::format("{}{}", anywhere, row[cell]));
        }
      }
    }
  }

  // About how many tensors a group has, found without running its loops, so that an absurd config fails at once.
  double estimate(const TensorGroup& group, Config& config) {
    double count = 1;
    for (const Expression* step : group.steps) {
      if (step->free_variables != 0) continue;
      try {
        const Value value = evaluator_.evaluate(*step->arguments[0], config);
        const bool is_loop = step->kind == Expression::Kind::loop_step;
        count *= is_loop ? std::max(value.number(), 0.0) : evaluator_.is_true(value) ? 1 : 0;
      } catch (const Undecidable&) {
        break;  // If the step is ever reached, it fails again.
      }
      if (count == 0) return 0;
    }
    double pieces = 0;
    for (const TensorGroup& piece : group.pieces) pieces += estimate(piece, config);
    return count * std::max(pieces, 1.0);
  }

  void expand(TensorGroup& group, Config& config, std::size_t step, std::size_t level, bool is_required) {
    if (step == group.steps.size()) return emit(group, config, level, is_required);
    const Value value = evaluator_.evaluate(*group.steps[step]->arguments[0], config);
    if (group.steps[step]->kind == Expression::Kind::condition_step) {
      if (evaluator_.is_true(value)) expand(group, config, step + 1, level, is_required && !value.is<Unknown>());
      return;
    }
    const std::int64_t rounds = std::clamp<std::int64_t>(value.integer(), 0, most_rounds + 1);
    if (value.integer() < 0 && value.origin) value.reject("a count");
    if ((rounds_ += rounds) > most_rounds) reject_size();
    if (step + 1 == group.steps.size() && offer_series(group, config, level, rounds)) return;
    for (std::int64_t round = 0; round < rounds; ++round) {
      evaluator_.variables().at(level) = {round};
      expand(group, config, step + 1, level + 1, is_required);
    }
  }

  // Whether the visitor took all the rounds of an innermost loop, in which nothing but one number of the name changes.
  bool offer_series(TensorGroup& group, Config& config, std::size_t level, std::int64_t rounds) {
    const auto is_variable = [](const Expression* hole) { return hole->kind == Expression::Kind::variable; };
    const double listed = listed_ + static_cast<double>(rounds);
    if (rounds < 2 || listed > most_tensors || is_one_of(group.kind, {"opaque", "delegate", "shared"}) ||
        !group.pieces.empty() || group.shape->free_variables != 0 || !std::ranges::all_of(group.holes, is_variable))
      return false;
    evaluator_.variables().at(level) = {Series::mark};
    fill_names(group, config);
    const auto shape = known_shape(shape_of(group, config));
    if (!shape || std::ranges::count(group.names[0], Series::mark[0]) != 1 ||
        !visitor_.takes_series({group.names[0], static_cast<std::size_t>(rounds), *shape}))
      return false;
    listed_ = listed;
    return true;
  }

  void emit(TensorGroup& group, Config& config, std::size_t level, bool is_required) {
    if (++listed_ > most_tensors) reject_size();
    fill_names(group, config);
    if (group.kind == "opaque") {
      needs_.opaque_modules.insert(needs_.opaque_modules.end(), group.names.begin(), group.names.end());
    } else if (group.kind == "delegate") {
      delegate(group, evaluator_.evaluate(*group.shape, config).config());
    } else if (group.kind == "shared" && group.pieces.empty()) {
      const std::size_t turn = level == 1 ? group.sharing_layers++ % shared_sets_ : 0;
      if (turn == group.shared.size()) group.shared.emplace_back();
      SharedTensor& shared = group.shared.at(turn);
      if (is_required && shared.first_names.empty()) shared.first_names = group.names;
      shared.has_stored_copy |= visitor_.is_stored(group.names);
      visitor_.tensor({group.names, shape_of(group, config), false, true});
    } else if (group.pieces.empty() || visitor_.is_stored(group.names)) {
      visitor_.tensor({group.names, shape_of(group, config), is_required, level > 0, group.whole, group.part});
    } else {
      for (std::size_t part = 0; part < group.pieces.size(); ++part) {
        group.pieces[part].whole = group.names;
        group.pieces[part].part = part;
        expand(group.pieces[part], config, 0, level, is_required && group.kind != "shared");
      }
    }
  }

  void fill_names(TensorGroup& group, Config& config) {
    group.names.resize(group.templates.size());
    for (std::size_t slot = 0; slot < group.names.size(); ++slot) {
      std::string& name = group.names[slot];
      std::string_view rest = group.templates[slot];
      name.clear();
      for (std::size_t brace = rest.find('{'); brace != std::string_view::npos; brace = rest.find('{')) {
        // A template has at most ten holes, so each is three characters long.
        const Value hole =
            evaluator_.evaluate(*group.holes.at(static_cast<std::size_t>(rest[brace + 1] - '0')), config);
        name.append(rest.substr(0, brace));
        if (hole.is<std::string_view>()) {
          if (hole.text().size() > rest.size() + 256) hole.reject("a usable name");
          name.append(hole.text());
        } else {
          const fmt::format_int digits(hole.integer());
          name.append(digits.data(), digits.size());
        }
        rest.remove_prefix(brace + 3);
      }
      name.append(rest);
    }
  }

  const List* shape_of(const TensorGroup& group, Config& config) {
    const Value shape = evaluator_.evaluate(*group.shape, config);
    if (shape.is<Unknown>()) return nullptr;
    if (shape.list().size() > limits::tensor_rank.most) shape.reject("a shape");
    for (const Value& axis : shape.list()) {
      if (!axis.is<Unknown>() && axis.integer() < 0) axis.reject("a size");
    }
    return &shape.list();
  }

  void delegate(const TensorGroup& group, Config& nested) {
    const Record& rows = nested.schema->rows;
    const auto model = std::find_if(rows.begin(), rows.end(),
                                    [&](const Row& row) { return row[0] == "auto" && row[1] == group.auto_class; });
    if (model == rows.end() || ++depth_ > deepest_nesting) {
      throw Undecidable(fmt::format("the table has no model for the nested {}", nested.schema->class_name));
    }
    needs_.has_swapped_model = true;
    const Evaluator::Variables outer = evaluator_.variables();
    const Record entry = class_entry((*model)[2]);
    std::vector<TensorGroup> groups = read_groups(entry, group.names);
    list_model(entry, groups, group.names, nested);
    evaluator_.variables() = outer;
    --depth_;
  }

  Release release_;
  NeedsVisitor& visitor_;
  ExpressionParser parser_;
  Evaluator evaluator_{release_, parser_};
  Needs needs_;
  double estimated_ = 0;
  double listed_ = 0;
  std::int64_t rounds_ = 0;
  int depth_ = 0;
  std::size_t shared_sets_ = 1;  // Zamba2's layers share several blocks in turn
};

}  // namespace

std::optional<Shape> known_shape(const List* shape) {
  if (shape == nullptr) return std::nullopt;
  Shape sizes;
  for (const Value& axis : *shape) {
    if (axis.is<Unknown>()) return std::nullopt;
    sizes.push_back(static_cast<std::uint64_t>(axis.integer()));
  }
  return sizes;
}

Needs list_needs(Release release, std::string_view class_name, const nlohmann::json& config, NeedsVisitor& visitor) {
  return NeedsLister(release, visitor).list(class_name, config);
}

}  // namespace ckpt_doctor::architecture
