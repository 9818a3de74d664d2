#pragma once

#include <map>

#include "analysis/context/context.hpp"
#include "values/compare.hpp"
#include "values/survey.hpp"

namespace ckpt_doctor {

// The tensors that both sets name.
std::vector<TensorPair> namesakes(const Context& context, const WeightSet& left, const WeightSet& right);

// Whether every pair holds the same bytes. May read all of them, unless that is too large a download: then samples
// decide, and the report says so.
bool have_same_bytes(const Context& context, const std::vector<TensorPair>& pairs);
bool rests_on_samples(const Context& context);
// The same for two sets, under every name that they share.
bool agree_in_full(const Context& context, const WeightSet& left, const WeightSet& right);

// These two are for --deep. Together they read each tensor once, however many rules and passes ask.

// What the values of each intact file hold.
const std::map<const WeightFile*, FileSurvey>& surveys_of(const Context& context);
// Whether each pair differs anywhere. Tensors of one dtype are told apart by their CRCs, which is enough to report a
// difference, and no proof of a duplicate.
std::vector<bool> differ_anywhere(const Context& context, const std::vector<TensorPair>& pairs);

}  // namespace ckpt_doctor
