#pragma once

#include <nlohmann/json_fwd.hpp>

#include "formats/jinja/syntax.hpp"
#include "formats/jinja/value.hpp"

namespace ckpt_doctor::jinja {

// A value that is no text or number, and that was turned into text. That need not have reached the prompt.
struct Printed {
  std::string_view type;  // "none", "undefined", "list"
  std::string text;       // or the name of an undefined one
  std::size_t offset;
};

struct Rendering {
  std::string text;
  std::optional<Failure> failure;
  std::vector<Printed> printed;
  std::vector<std::pair<std::size_t, std::size_t>> origins;  // where each piece of the text starts, and its offset

  [[nodiscard]] std::size_t origin_of(std::size_t place) const;
};

// Renders as transformers has Jinja do it. A template can reach nothing but the `variables`, an object, and the date.
Rendering render(const Node& root, const nlohmann::ordered_json& variables, Budget& budget);

}  // namespace ckpt_doctor::jinja
