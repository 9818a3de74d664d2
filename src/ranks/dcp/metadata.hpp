#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ranks/layouts.hpp"

// The .metadata pickle of a PyTorch distributed checkpoint.
namespace ckpt_doctor::dcp {

struct StoredChunk {
  const Shape* origin = nullptr;  // both in Manifest::shapes
  const Shape* extent = nullptr;
  std::uint32_t file = 0;  // into Manifest::files
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

struct StoredTensor {
  std::string key;   // as saved: "model.lm_head.weight"
  std::string name;  // within the model's state dict: "lm_head.weight"
  DType dtype = DType::f32;
  Shape shape;
  std::vector<StoredChunk> chunks;  // those that are not empty
};

struct Manifest {
  std::vector<StoredTensor> tensors;  // the model's only: none of an optimizer
  Strings files;                      // those that hold them
  std::string dictionary;             // the key under which they were saved; empty at the top
  Strings rival_dictionaries;         // others that could be a model
  Strings other_keys;                 // of the tensors in all other dictionaries but the optimizer's
  StoredObjects objects;              // apart from the many of optimizers and layers
  // Most chunks share theirs with others.
  std::unique_ptr<std::set<Shape>> shapes = std::make_unique<std::set<Shape>>();
};

// Notes the pickle's facts in `file`. Throws FormatError.
Manifest read_manifest(WeightFile& file);

// The same for only the places of all chunks and objects.
using RangesByFile = std::map<std::string, std::vector<ByteRange>>;
RangesByFile read_ranges(WeightFile& file);

}  // namespace ckpt_doctor::dcp
