#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ckpt_doctor/options.hpp"
#include "source/hub/address.hpp"

namespace ckpt_doctor {

// A path that the user named, and the source that has it.
struct Place {
  std::string path;
  const Source* source = &local_disk();
  std::shared_ptr<const Source> owned{};  // that source, unless it is the subject's own
  std::optional<HubAddress> address{};    // of a path on the Hub
  std::string uploaded{};                 // the local folder that lies over that path
  std::string remark{};

  [[nodiscard]] bool is_local() const { return source == &local_disk(); }
  // Where something at or below the path lies in the uploaded folder.
  [[nodiscard]] std::string before_upload(const std::string& below) const;
};

// Throws Error for an empty path.
std::string without_trailing_slashes(std::string path);

// Both throw Error for what is not there. Only an address opens a connection.
Place place_of(const Source& source, const std::string& given);
std::vector<Place> places_of(const Subject& subject);

// Throws Error if an argument is an address. The message says what `needs` the files, and how to download them and then
// run `command` with `flags`.
void refuse_address(const std::string& given, std::string_view needs, std::string_view command,
                    std::string_view flags = "");

// Where the download command of an address puts a path of that repository.
std::string after_download(const HubAddress& address, const std::string& path);

}  // namespace ckpt_doctor
