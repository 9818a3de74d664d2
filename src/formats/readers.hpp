#pragma once

#include <optional>

#include "model/file_names.hpp"
#include "model/json_file.hpp"
#include "model/model.hpp"
#include "model/raw_file.hpp"

namespace ckpt_doctor {

// Fills in an open file's tensors and defects, with the reader that its content calls for. Throws FormatError and
// ReadError.
void read_weight_file(WeightFile& file);

// A format whose files hold a model's settings and tokenizer as well as its tensors.
struct SelfContainedFormat {
  Format format;
  std::string_view signature;
  void (*read)(WeightFile&);  // throws ReadError
  std::string (*first_part)(const std::string& name);
  std::vector<WeightSet> (*group)(std::map<std::string, WeightFile>);
  std::unique_ptr<const Model> (*model_of)(const WeightSet&);
};

std::span<const SelfContainedFormat> self_contained_formats();
std::unique_ptr<const Model> model_of(const WeightSet& self_contained);

// The format that a file's content turned out to have.
std::optional<Format> format_of_content(const WeightFile& file);

// Parses a file's text as its name asks: into a tree, or for a large tokenizer file as a stream. Throws FormatError.
void parse_json_part(JsonFile& file);

// Finds the tokens in `file.bytes`, if the name is a vocabulary's. Throws FormatError.
void parse_raw_part(std::string_view name, RawFile& file);

}  // namespace ckpt_doctor
