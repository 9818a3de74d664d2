#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "base/limits.hpp"
#include "model/json_file.hpp"

namespace ckpt_doctor {

// Reads and decodes a file, and has it parsed. A large one is parsed in place, and its text is read again if that
// is needed later. No fault is thrown.
JsonFile read_json(const WeightFile& opened, const limits::Limit& size_limit,
                   const std::function<void(JsonFile&)>& parse);

// The large tokenizer files of one run. The checkpoints of a training run hold copies of one, which is parsed once.
class TokenizerFiles {
 public:
  JsonFile read(const WeightFile& opened);  // from any thread

 private:
  struct Parsed {
    JsonFile json;  // with its text
    std::uint32_t crc = 0;
    std::uint64_t number = 0;

    [[nodiscard]] JsonFile standing_for(const FilePtr& file) const;
  };

  std::mutex mutex_;
  std::deque<std::shared_ptr<const Parsed>> recent_;  // the newest first
  std::uint64_t kept_bytes_ = 0;
  std::uint64_t parsed_count_ = 0;
};

}  // namespace ckpt_doctor
