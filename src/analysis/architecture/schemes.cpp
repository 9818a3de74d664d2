#include "analysis/architecture/schemes.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "analysis/architecture/evaluator.hpp"
#include "analysis/architecture/quantization.hpp"
#include "base/limits.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::architecture {
namespace {

std::vector<DType> dtypes_in(const Json& root, const std::string& pointer) {
  std::vector<DType> dtypes;
  for (const std::string& name : json::find_strings(root, pointer)) dtypes.push_back(dtype_named(name).value());
  return dtypes;
}

Scheme read_scheme(const Json& entry) {
  Scheme scheme{entry.at("name"), json::find_strings(entry, "/methods")};
  for (const auto& item : entry.at("values").items())
    scheme.values.emplace_back(item.key(), dtypes_in(item.value(), ""));
  scheme.when = entry.value("when", "true");
  scheme.unpacked = entry.value("unpacked", "stored");
  scheme.terms = entry.value("terms", scheme.terms);
  for (const Json& one : entry.at("companions")) {
    scheme.companions.push_back({json::find_strings(one, "/endings"), dtypes_in(one, "/dtypes"),
                                 one.value("shapes", "?"), one.value("needed", "true")});
  }
  return scheme;
}

Shape to_shape(const Value& value) {
  Shape shape;
  for (const Value& axis : value.list()) {
    if (axis.integer() < 0) axis.reject("a size");
    shape.push_back(static_cast<std::uint64_t>(axis.integer()));
  }
  return shape;
}

// Quantizers disagree on whether a scale for each row is [rows] or [rows, 1], and loaders take either.
bool is_same_but_for_ones(Shape left, Shape right) {
  for (Shape* shape : {&left, &right}) shape->erase(std::remove(shape->begin(), shape->end(), 1U), shape->end());
  return left == right;
}

class SchemeEvaluator {
 public:
  explicit SchemeEvaluator(const Json& facts) : self_(evaluator_.load(facts)) {}

  Value operator()(std::string_view text) { return evaluator_.evaluate(parser_.parse(text), self_); }
  bool holds(std::string_view text) { return evaluator_.is_true((*this)(text)); }
  void define(std::string_view name, const Value& value) { self_.attributes[name] = value; }

 private:
  ExpressionParser parser_;
  Evaluator evaluator_{Release::v5_27, parser_};
  Config& self_;
};

std::optional<CompanionFault> fault_of(const Companion& companion, std::size_t place, const Tensor* stored,
                                       SchemeEvaluator& evaluate) {
  using Fault = CompanionFault::Kind;
  if (stored == nullptr)
    return evaluate.holds(companion.needed) ? std::optional(CompanionFault{Fault::absent, place}) : std::nullopt;
  if (!companion.dtypes.empty() && !contains(companion.dtypes, stored->dtype)) return {{Fault::mistyped, place}};
  const Value shapes = evaluate(companion.shapes);
  const auto fits = [&](const Value& shape) { return is_same_but_for_ones(to_shape(shape), stored->shape()); };
  if (shapes.is<Unknown>() || std::any_of(shapes.list().begin(), shapes.list().end(), fits)) return std::nullopt;
  return {{Fault::misshapen, place, to_shape(shapes.list().at(0))}};
}

Json facts_of(const Scheme& scheme, Json settings, const Tensor& values, const std::vector<const Tensor*>& beside) {
  settings["stored"] = values.shape();
  settings["dtype"] = info(values.dtype).torch_name;
  settings["dtype_bits"] = info(values.dtype).bits;
  settings["beside"] = settings["shapes_beside"] = Json::object();
  for (std::size_t place = 0; place < beside.size(); ++place) {
    if (beside[place] == nullptr) continue;
    const std::string& ending = scheme.companions[place].endings[0];
    settings["beside"][ending] = info(beside[place]->dtype).torch_name;
    settings["shapes_beside"][ending] = beside[place]->shape();
  }
  return settings;
}

void collect_variants(const Json& level, Json inherited, std::set<Json>& variants) {
  const Quantizers& known = quantizers();
  for (const std::string& key : known.settings) {
    if (level.contains(key)) inherited[key] = level[key];
  }
  variants.insert(inherited);
  for (const auto& item : level.items()) {
    if (item.value().is_object() && !contains(known.not_of_weights, item.key()) &&
        variants.size() <= limits::quantization_variants.most)
      collect_variants(item.value(), inherited, variants);
  }
}

}  // namespace

const std::vector<Scheme>& all_schemes() {
  static const std::vector<Scheme> schemes = [] {
    const Json& table = json::table("quantizers.json");
    std::vector<Scheme> read;
    for (const Json& entry : table.at("schemes")) read.push_back(read_scheme(entry));
    return read;
  }();
  return schemes;
}

std::optional<Fit> fit_of(const Scheme& scheme, const Json& settings, const Tensor& values,
                          const std::vector<const Tensor*>& beside) {
  const Json facts = facts_of(scheme, settings, values, beside);
  try {
    SchemeEvaluator evaluate(facts);
    if (values.shape().size() < 2 || !evaluate.holds(scheme.when)) return std::nullopt;
    const Value unpacked = evaluate(scheme.unpacked);
    Fit fit{to_shape(unpacked)};
    const List& axes = unpacked.list();
    evaluate.define("columns", axes.back());
    evaluate.define("rows", axes.size() > 1 ? axes[axes.size() - 2] : Value{std::int64_t{1}});
    for (const auto& [name, text] : scheme.terms) evaluate.define(name, evaluate(text));
    for (std::size_t place = 0; place < beside.size(); ++place) {
      if (auto fault = fault_of(scheme.companions[place], place, beside[place], evaluate))
        fit.faults.push_back(std::move(*fault));
    }
    return fit;
  } catch (const Undecidable&) {
    return std::nullopt;  // A setting is absent, or of a form that the table does not know.
  }
}

std::vector<Json> variants_of(const Json& settings) {
  std::set<Json> variants;
  collect_variants(settings, Json::object(), variants);
  if (variants.size() > limits::quantization_variants.most) return {};
  return {variants.begin(), variants.end()};
}

}  // namespace ckpt_doctor::architecture
