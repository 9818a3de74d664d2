#pragma once

#include <optional>
#include <string>

#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

// The local cache of huggingface_hub, found through the runtime's environment variables.

// A variable that names a path, with `~` expanded; `fallback` when it is unset.
std::string path_in_variable(const char* name, const std::string& fallback);
std::string hub_home();

// Whether a folder is part of a Hugging Face cache, whose snapshots are links to blobs that several models may share.
bool is_cache_snapshot(const std::string& folder);

// The hash in the name of the blob that a file of a snapshot links to.
std::optional<KnownDigest> cache_digest_of(const std::string& path);

// The folder of a model's snapshot, for a branch, a tag or a commit. Throws ReadError.
std::optional<std::string> cached_snapshot(const std::string& id, const std::string& revision);

}  // namespace ckpt_doctor
