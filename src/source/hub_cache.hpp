#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ckpt_doctor {

// The local cache of huggingface_hub, found through the runtime's environment variables.

// Whether the Hub would accept the text as a repository's id, with or without an owner.
bool is_repository_id(std::string_view text);

// A variable that names a path, with `~` expanded; `fallback` when it is unset.
std::string path_in_variable(const char* name, const std::string& fallback);
std::string hub_home();

// The folder of a model's snapshot, for a branch, a tag or a commit. Throws ReadError.
std::optional<std::string> cached_snapshot(const std::string& id, const std::string& revision);

}  // namespace ckpt_doctor
