#pragma once

#include <algorithm>
#include <optional>

#include "model/tensor.hpp"

// How the stored tensors differ from those that an architecture needs.
namespace ckpt_doctor::architecture {

enum class Version { transformers4, transformers5 };

// What it means that a tensor is not stored.
enum class Absence {
  damage,
  layer,    // the same for a whole layer, whose tensors are not known
  uneven,   // the loader does without it, but other layers have it
  rebuilt,  // training leaves it alone, and the loader computes it
  unused,   // no output depends on it
  pooler    // only a base model's pooler_output does
};

struct Missing {
  std::string name;  // spelled as it would stand on disk
  Shape shape;       // empty also when the table does not know it
  Absence absence = Absence::damage;
  bool is_bare = false;  // spelled without the base model's prefix, which no stored name has
};

struct Misshapen {
  std::size_t stored;  // index into the input
  Shape expected;
  // Per axis: the JSON pointer of the config field, such as "/text_config/vocab_size", when the axis is exactly that
  // field, else "". The field may be absent from the file and have its default.
  std::vector<std::string> axis_fields;
};

// A weight that is stored in a quantizer's form, and the size that it has once unpacked.
struct Packed {
  std::size_t stored;
  std::uint64_t elements;
  std::uint64_t last_axis;
};

struct Unexpected {
  std::size_t stored;
  bool skipped_by_loader;  // old buffers, ignore patterns, multi-token-prediction layers
};

struct Tie {
  std::string source;              // the name save_pretrained keeps, in the checkpoint's own spelling
  std::string alias;               // such as the head
  bool active;                     // this version ties them under this config
  std::vector<std::string> flags;  // JSON pointers of the config flags that decide it; empty when unconditional
};

// A body that lacks the base model's prefix, stored beside a head. Only version 5 takes that.
struct BareBody {
  std::string prefix;                // "model."
  std::vector<std::string> modules;  // the first segments of the body's names
  std::vector<std::size_t> heads;    // the stored tensors that are known to lie outside it
};

struct Audit {
  std::string undecided;      // non-empty: why the table cannot judge; the lists are then empty
  bool is_oversized = false;  // undecided, because the config describes more tensors than any checkpoint holds
  std::string class_name;
  std::vector<Missing> missing;         // an active tie with either name stored is not missing
  std::vector<Missing> missing_wholes;  // fused tensors that could be stored in place of some of those
  std::vector<Misshapen> misshapen;
  std::vector<Unexpected> unexpected;
  std::vector<Tie> ties;                // every tie the class can make, active or not, stored or not
  std::size_t matched = 0;              // stored tensors that the model takes
  std::vector<std::size_t> unverified;  // of those, the ones whose shape the table could not confirm
  std::vector<Packed> packed;           // of those, the ones that only their quantizer's scheme can confirm
  bool has_packed_weights = false;      // some weight is stored in a quantized form
  bool relies_on_tied_layers = false;   // some layer has its tensors from another, only while tie_word_embeddings holds
  std::optional<BareBody> bare_body;
  std::string advice;        // for what is missing, where its cause is known
  std::string lost_prefix;   // the base model's, if nothing of the body was found with it or without it
  std::string extra_prefix;  // the same, if most names have it once more than the class has

  // The unexpected tensors that no loader skips on purpose.
  [[nodiscard]] std::size_t unexpected_count() const {
    return static_cast<std::size_t>(std::ranges::count(unexpected, false, &Unexpected::skipped_by_loader));
  }
};

}  // namespace ckpt_doctor::architecture
