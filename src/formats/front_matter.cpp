#include "formats/front_matter.hpp"

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "base/limits.hpp"
#include "base/text.hpp"

namespace ckpt_doctor {
namespace {

// Aliases can make a small text describe a huge or endless tree, so `size` counts what has been built.
Json tree_of(const YAML::Node& node, std::uint64_t depth, std::uint64_t& size) {
  limits::json_depth.enforce(depth);
  limits::front_matter_size.enforce(size += 1 + node.Scalar().size());
  if (node.IsScalar()) return node.Scalar();
  Json tree = node.IsMap() ? Json::object() : node.IsSequence() ? Json::array() : Json();
  for (const auto& item : node) {
    if (node.IsSequence()) {
      tree.push_back(tree_of(item, depth + 1, size));
    } else {
      size += item.first.Scalar().size();
      tree[item.first.Scalar()] = tree_of(item.second, depth + 1, size);
    }
  }
  return tree;
}

// From the start of the card to the line before the closing `---`; empty when the card has no front matter.
std::string_view fenced_part(std::string_view card) {
  const auto is_fence = [&](std::size_t at) { return trim(card.substr(at, card.find('\n', at) - at)) == "---"; };
  const std::size_t start = card.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos || !is_fence(start)) return {};
  for (std::size_t end = card.find("\n---", start); end != std::string_view::npos; end = card.find("\n---", end + 1)) {
    if (is_fence(end + 1)) return card.substr(0, end + 1);
  }
  return {};
}

}  // namespace

FrontMatter parse_front_matter(std::string_view card) {
  std::string text(fenced_part(card));
  if (text.empty()) return {};
  limits::front_matter_size.enforce(text.size());
  // Blanked out, so that positions are the card's.
  const auto fence = text.begin() + static_cast<std::ptrdiff_t>(text.find("---"));
  std::replace_if(
      text.begin(), fence + 3, [](char letter) { return letter != '\n'; }, ' ');
  return parse_yaml(text);
}

FrontMatter parse_yaml(const std::string& text) {
  try {
    std::uint64_t size = 0;
    return {std::make_shared<const Json>(tree_of(YAML::Load(text), 0, size)), ""};
  } catch (const YAML::Exception& error) {
    return {nullptr, fmt::format("line {}, column {}: {}", error.mark.line + 1, error.mark.column + 1, error.msg)};
  }
}

}  // namespace ckpt_doctor
