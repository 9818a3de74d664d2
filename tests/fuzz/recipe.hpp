#pragma once

#include "fuzz/mutations.hpp"
#include "support/workspace.hpp"

// A recipe mixes the files of several fixtures in one folder, as saves and copies into the same place do:
//
//   healthy/sharded                                      the fixture to start from
//   copy pickle/sharded/model/pytorch_model.bin NAME     a file below fixtures/
//   merge pickle/sharded                                 all of a fixture's files whose names are free
//   remove NAME
//   cut NAME                                             to half its size
//   flag --keep NAME                                     for the repair
namespace ckpt_doctor::fuzz {

struct MixedFolder {
  std::string path;
  Strings flags;
};

MixedFolder follow_recipe(const testing::Workspace& workspace, std::string_view recipe);

// Adds a step, or takes one out.
std::string mutate_recipe(std::string_view recipe, Random& random);

// A recipe without steps for each fixture.
Strings recipe_seeds();

}  // namespace ckpt_doctor::fuzz
