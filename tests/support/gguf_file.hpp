#pragma once

#include <map>

#include "support/state_dict.hpp"
#include "support/templates.hpp"

namespace ckpt_doctor::testing {

// A GGUF file to write, built from the format's description and apart from the product's reader.
struct GgufFile {
  struct Entry {
    std::string name;
    Shape dimensions;
    std::uint32_t type = 0;   // F32
    std::string bytes{};      // 0.1 throughout for a float32 tensor, if it is empty
    std::uint64_t shift = 0;  // added to its offset
  };

  std::map<std::string, std::string> keys;  // each with its type
  std::vector<Entry> tensors;
  std::string last_key{};  // the others are written in the order of their names

  void set(const std::string& key, const std::string& text);
  void set(const std::string& key, const Strings& texts);
  void set(const std::string& key, std::uint32_t number);
  void set_split(std::uint16_t place, std::uint16_t count, std::int32_t total);
  Entry& tensor(std::string_view name);
  void drop(std::string_view fragment);
  [[nodiscard]] std::string bytes() const;
};

// Three layers of width 32, six tokens and a template.
GgufFile gguf_llama(const std::string& architecture = "llama");

}  // namespace ckpt_doctor::testing
