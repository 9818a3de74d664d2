#pragma once

#include "engine/rule.hpp"

// Fixes that set a key of a self-contained model.
namespace ckpt_doctor::rules {

// Gives a special token an id, in place of one that is absent or past the vocabulary.
std::optional<Fix> restoring_id(const Context& context, const Model& model, const TokenId& wrong);
// Makes a token stop the model, along with those that do already.
std::optional<Fix> also_stopping_on(const Model& model, const Stops& stops, std::uint64_t id);
// Replaces a template that cannot be used by the one of the folder's own files.
std::optional<Fix> taking_template(const Context& context, const Model& model, const TemplateCopy& broken);

}  // namespace ckpt_doctor::rules
