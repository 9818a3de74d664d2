#pragma once

#include "formats/jinja/value.hpp"

// What Python and Jinja do with values. All of these throw Failure.
namespace ckpt_doctor::jinja {

// printing.cpp
std::string_view text_of(Heap& heap, const Value& value);  // str()
Value to_json(Heap& heap, const Value& value, const Arguments& arguments);
Value formatted(Heap& heap, std::string_view pattern, const Value& values);  // pattern % values
std::string escaped(Heap& heap, const Text& text);                           // for HTML

// operators.cpp
std::size_t find_text(Heap& heap, std::string_view text, std::string_view part);
bool are_equal(Heap& heap, const Value& left, const Value& right);
bool compare(Heap& heap, std::string_view word, const Value& left, const Value& right);  // also `in` and `not in`
Value calculate(Heap& heap, std::string_view word, const Value& left, const Value& right);

// containers.cpp
Values items_of(Heap& heap, const Value& value);
std::int64_t length_of(Heap& heap, const Value& value);
const Value* find_entry(Heap& heap, const Mapping& mapping, const Value& key);
void set_entry(Heap& heap, Mapping& mapping, const Value& key, const Value& value);
Value pairs_of(Heap& heap, const Mapping& mapping, Sequence::Kind kind);
Value attribute_of(Heap& heap, const Value& value, std::string_view name);
Value item_of(Heap& heap, const Value& value, const Value& key);
Value slice_of(Heap& heap, const Value& value, const Values& bounds);

// string_methods.cpp
bool is_string_method(std::string_view name);
Value call_string_method(Heap& heap, std::string_view text, std::string_view name, const Arguments& arguments);

// filters.cpp
Value apply_filter(Heap& heap, std::string_view name, const Value& value, const Arguments& arguments);
// sequence_filters.cpp. Nothing if the filter is not one of those.
std::optional<Value> apply_sequence_filter(Heap& heap, std::string_view name, const Value& value,
                                           const Arguments& arguments);

// predicates.cpp
bool passes_test(Heap& heap, std::string_view name, const Value& value, const Arguments& arguments);

// globals.cpp. Undefined if there is no such function.
Value global_function(Heap& heap, std::string_view name);

}  // namespace ckpt_doctor::jinja
