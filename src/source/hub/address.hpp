#pragma once

#include <string>
#include <string_view>

namespace ckpt_doctor {

// A folder or a file of a model's repository on the Hugging Face Hub.
struct HubAddress {
  std::string id;        // OWNER/NAME
  std::string revision;  // empty for the main branch
  std::string path;      // empty for the top

  [[nodiscard]] std::string root() const;  // hf://OWNER/NAME[@REVISION]
  [[nodiscard]] std::string text() const;

  // A folder that is not there yet, since a download overwrites the files that it finds.
  [[nodiscard]] std::string download_folder() const;
  // The command that copies the repository into that folder.
  [[nodiscard]] std::string download_command() const;
};

// Whether an argument is an hf:// or a web address, and so no path.
bool is_address(std::string_view text);

// Throws Error unless it is the address of a model on the Hub.
HubAddress parse_hub_address(std::string_view text);

// Whether the Hub would accept the text as a repository's id, with or without an owner.
bool is_repository_id(std::string_view text);

// Percent-encoded, for one segment of a URL's path or for several.
std::string url_segment(std::string_view text);
std::string url_path(std::string_view text);

}  // namespace ckpt_doctor
