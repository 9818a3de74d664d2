#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"
#include "ckpt_doctor/source.hpp"
#include "model/file_header.hpp"
#include "model/tensor.hpp"

namespace ckpt_doctor {

// Why a loader could not take a file as it is.
struct Defect {
  enum class Kind { absent, unreadable, lfs_pointer, malformed, truncated, trailing_bytes };
  Kind kind = Kind::malformed;
  std::string message;          // follows the file's name: "is empty"
  Strings tensors{};            // those affected
  bool is_recoverable = false;  // every value is there, so writing the file again cures it
  std::string help{};           // in place of the usual advice for its kind
};

Defect defect_of(const FormatError& error);
Defect defect_of(const ReadError& error);

// Runs `read`, and turns what it throws about the file into a defect.
template <typename Read>
std::optional<Defect> defect_while(Read&& read) {
  try {
    std::forward<Read>(read)();
    return std::nullopt;
  } catch (const FormatError& error) {
    return defect_of(error);
  } catch (const ReadError& error) {
    return defect_of(error);
  }
}

// An opcode or global, at its first use. The offset counts from the start of data.pkl, or of a bare pickle file.
struct PickleUse {
  std::string name;
  std::uint64_t offset = 0;
};

// An entry of a pickle that is no dense tensor.
struct OpaqueEntry {
  enum class Kind {
    harmless,  // loaders skip or take it, but safetensors cannot hold it
    unusable,  // sparse, quantized, meta, a module, TorchScript
    partial    // one rank's part of a weight
  };
  Kind kind = Kind::harmless;
  std::string name;  // empty when the whole file is meant
  std::string what;  // "a sparse tensor"
};

struct PickleFacts {
  std::vector<PickleUse> opcodes;
  std::vector<PickleUse> globals;
  std::vector<OpaqueEntry> opaque;
  std::string nested_under;  // the key of a training dictionary that holds the weights
  Strings siblings;          // that dictionary's other keys
  Strings rival_keys;        // those of them that hold weights too
  bool holds_optimizer = false;
  bool is_compressed = false;
  std::vector<ByteRange> archives;  // of a .distcp file of training state, which holds them in a row
  StoragePtr own_bytes;             // data.pkl itself, for its CRC
};

enum class Container { unknown, safetensors, torch_zip, torch_legacy, bare_pickle };

using Metadata = std::map<std::string, std::string>;

// One file of tensors, or what is known of a file that should have been one.
struct WeightFile {
  std::string name;  // relative to the checkpoint
  FilePtr file;      // null when it could not be opened
  Container container = Container::unknown;
  TensorTable tensors;
  std::optional<Metadata> metadata;
  std::optional<PickleFacts> pickle;
  std::shared_ptr<const FileHeader> header;  // of a self-contained file
  std::vector<Defect> defects;
  bool rewrite = false;  // an edit changed it

  // Whether `tensors` is the file's whole content, with every value readable.
  [[nodiscard]] bool is_intact() const;
  [[nodiscard]] const Defect* defect(Defect::Kind kind) const;
  // All tensors of an intact file, and those that a cut one still holds whole.
  [[nodiscard]] std::vector<const Tensor*> readable_tensors() const;

  // Both are empty for a file that is no pickle.
  [[nodiscard]] std::span<const OpaqueEntry> opaque() const;
  [[nodiscard]] std::span<const PickleUse> globals() const;

  // Whether the metadata says how the tensors are laid out, in a word that transformers knows.
  [[nodiscard]] bool declares_format() const;
  [[nodiscard]] bool declares_other_framework() const;  // TensorFlow or Flax
};

// Up to `size` bytes from the start of a file; empty if it cannot be read.
std::string first_bytes_of(const WeightFile& file, std::uint64_t size);

}  // namespace ckpt_doctor
