#pragma once

#include "api/examine.hpp"

// What --dtype, --max-shard-size and --base make of the model that is written.
namespace ckpt_doctor {

// Makes a lone file the weights of a folder with the config and tokenizer beside it, if the flags need one.
void treat_as_folder(Checkpoint& lone, const Settings& settings);

// Casts and shards a repaired model, and says so in `remarks`. Returns the flags that cannot be obeyed.
UnobeyedFlags shape_release(Draft& draft, const Settings& settings, Strings& remarks);

// --base, if the files that a copy takes or should take from it do not fit the weights.
UnobeyedFlags unfitting_base(const Checkpoint& original, const Diagnosis& diagnosis, const Settings& settings);

}  // namespace ckpt_doctor
