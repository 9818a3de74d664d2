#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace ckpt_doctor {

using JsonOutput = nlohmann::ordered_json;

// ASCII only, so that no name can steer a terminal, and valid even where a name is not UTF-8.
inline std::string dumped(const JsonOutput& document) {
  return document.dump(2, ' ', true, JsonOutput::error_handler_t::replace) + "\n";
}

}  // namespace ckpt_doctor
