#include "read/json_files.hpp"

#include <set>

#include "base/checksum.hpp"
#include "base/reading.hpp"
#include "base/unicode.hpp"
#include "formats/identify.hpp"
#include "formats/readers.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t largest_kept_text = limits::mebibyte;

// For a file of the same size.
bool has_same_content(const File& file, const JsonFile& parsed) {
  if (file.status().inode != 0 && file.status() == parsed.file->status()) return true;
  constexpr std::uint64_t step = 1 << 20;  // smaller blocks would stay in the cache, but cost a slow disk more calls
  const std::string_view text = parsed.text->view();
  const auto block = std::make_unique_for_overwrite<char[]>(std::min(step, file.size()));
  for (std::uint64_t offset = 0; offset < text.size(); offset += step) {
    const std::string_view wanted = text.substr(offset, step);
    file.read(offset, {block.get(), wanted.size()});
    if (std::string_view(block.get(), wanted.size()) != wanted) return false;
  }
  parsed.file->require_mappings_whole();
  return true;
}

Lazy<Bytes> text_read_again(FilePtr file, std::uint32_t crc) {
  return Lazy<Bytes>([file = std::move(file), crc] {
    Bytes text = file->copy(0, file->size());
    if (crc32_of(text.view()) != crc)
      throw ReadError(file->path(), "it changed while it was being read; is a save in progress?");
    return text;
  });
}

// Its text may be a mapping, which a save can change at any time.
JsonFile read_in_place(const WeightFile& opened, const limits::Limit& size_limit,
                       const std::function<void(JsonFile&)>& parse) {
  JsonFile json;
  json.name = opened.name;
  json.file = opened.file;
  if (!opened.file) {
    json.defect = opened.defects.at(0);
    return json;
  }
  const auto read = [&] {
    const std::uint64_t size = json.file->size();
    const std::uint64_t wanted = size > size_limit.most ? identifying_size : size;
    const Bytes bytes = wanted > largest_kept_text ? json.file->map(0, wanted) : json.file->copy(0, wanted);
    json.defect = identify_stub(bytes.view().substr(0, identifying_size), size, true);
    if (json.defect) return;
    size_limit.enforce(size);
    DecodedText decoded = decode_text(bytes);
    json.text = Lazy(std::move(decoded.text));
    json.wrong_encoding = std::move(decoded.encoding);
    parse(json);
  };
  if (auto failure = defect_while([&] { parse_in_place(*json.file, read); })) json.defect = std::move(failure);
  return json;
}

// Only an edit needs the text of a large file.
JsonFile without_large_text(JsonFile json) {
  if (json.text->view().size() > largest_kept_text && json.wrong_encoding.empty())
    json.text = text_read_again(json.file, crc32_of(json.text->view()));
  return json;
}

}  // namespace

JsonFile read_json(const WeightFile& opened, const limits::Limit& size_limit,
                   const std::function<void(JsonFile&)>& parse) {
  return without_large_text(read_in_place(opened, size_limit, parse));
}

JsonFile TokenizerFiles::read(const WeightFile& opened) {
  constexpr std::uint64_t most_kept_bytes = 40 * limits::mebibyte;
  constexpr std::size_t most_kept_files = 16;
  std::set<std::uint64_t> compared;
  std::unique_lock lock(mutex_);
  // While one is compared, another thread may parse the very content that this file has.
  for (auto known = recent_.begin(); opened.file && known != recent_.end();) {
    const std::shared_ptr<const Parsed> parsed = *known++;
    if (parsed->json.name != opened.name || parsed->json.file->size() != opened.file->size() ||
        !compared.insert(parsed->number).second)
      continue;
    lock.unlock();
    bool is_same = false;
    defect_while([&] { is_same = has_same_content(*opened.file, parsed->json); });
    if (is_same) return parsed->standing_for(opened.file);
    lock.lock();
    known = recent_.begin();
  }
  // Under the lock, which also bounds the memory that parsing takes.
  JsonFile json = read_in_place(opened, limits::json_size, parse_json_part);
  if (json.defect || !json.wrong_encoding.empty()) return without_large_text(std::move(json));
  const std::uint32_t crc = crc32_of(json.text->view());
  recent_.push_front(std::make_shared<const Parsed>(Parsed{std::move(json), crc, parsed_count_++}));
  kept_bytes_ += opened.file->size();
  while (recent_.size() > 1 && (kept_bytes_ > most_kept_bytes || recent_.size() > most_kept_files)) {
    kept_bytes_ -= recent_.back()->json.file->size();
    recent_.pop_back();
  }
  return recent_.front()->standing_for(opened.file);
}

JsonFile TokenizerFiles::Parsed::standing_for(const FilePtr& file) const {
  JsonFile copy = json;
  copy.file = file;
  copy.text = text_read_again(file, crc);
  return copy;
}

}  // namespace ckpt_doctor
