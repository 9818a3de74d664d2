#pragma once

#include <memory>
#include <optional>

#include "model/vocabulary.hpp"
#include "model/weight_file.hpp"

namespace ckpt_doctor {

// A file beside the weights that is not JSON: a template, a vocabulary, code or the model card.
struct RawFile {
  Bytes bytes;
  std::shared_ptr<const Vocabulary> vocabulary;  // of vocab.txt or a SentencePiece model
  std::optional<Defect> defect;
};

}  // namespace ckpt_doctor
