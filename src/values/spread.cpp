#include "values/spread.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "base/executor.hpp"

namespace ckpt_doctor {
namespace {

// Hashes of the parts of a name such as model.layers.3.experts.17.w1.weight.
struct NameHashes {
  std::size_t kind = 0;    // all but the numbers
  std::size_t layer = 0;   // up to the first number, and with it
  std::size_t expert = 0;  // up to the last number, with only that one
  std::size_t whole = 0;
};

std::size_t mixed_hash(std::size_t left, std::size_t right) {
  const std::uint64_t product = (left ^ right) * 0x9E3779B97F4A7C15U;
  return product ^ (product >> 29U);
}

NameHashes hashes_of_name(std::string_view name) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  const std::hash<std::string_view> hash;
  NameHashes hashes;
  const char* const end = name.data() + name.size();
  const auto next_digit = [&](const char* from) { return std::find_if(from, end, is_digit); };
  const char* words = name.data();
  for (const char* at = next_digit(words); at != end; at = next_digit(at)) {
    const char* const digits = at;
    std::size_t number = 1;
    for (; at != end && is_digit(*at); ++at) number = number * 10 + static_cast<std::size_t>(*at - '0');
    if (digits != name.data() && digits[-1] != '.' && digits[-1] != '_') continue;  // w1 and w2 are two kinds
    hashes.kind = mixed_hash(hashes.kind, hash({words, digits}));
    hashes.expert = mixed_hash(hashes.kind, number);
    hashes.whole = mixed_hash(hashes.whole, hashes.expert);
    if (hashes.layer == 0) hashes.layer = hashes.expert;
    words = at;
  }
  hashes.kind = mixed_hash(hashes.kind, hash({words, end}));
  hashes.whole = mixed_hash(hashes.whole + 1, hashes.kind);
  return hashes;
}

Need own_need(const Tensor& tensor, const NameHashes& hashes) {
  const auto is_wide = [](std::uint64_t extent) { return extent >= 1024; };
  if (hashes.expert != hashes.layer) return Need::low;
  return tensor.shape().size() == 2 && std::ranges::all_of(tensor.shape(), is_wide) ? Need::spare : Need::high;
}

}  // namespace

std::vector<SampleChoice> spread_over_model(const std::vector<const Tensor*>& tensors, std::size_t most,
                                            const std::function<bool(const Tensor&)>& is_left_out) {
  std::vector<SampleChoice> choices;
  choices.reserve(tensors.size());  // the groups point into it
  // A group is stood for by its member with the lowest lot, if possible one that is read anyway.
  const auto rank_of = [](const SampleChoice& one) { return std::pair(one.need == Need::spare, one.lot); };
  using Groups = std::unordered_map<std::size_t, SampleChoice*>;
  Groups essential;
  Groups experts;
  const auto add = [&](const Tensor* tensor, const NameHashes& hashes) {
    SampleChoice& choice = choices.emplace_back(SampleChoice{tensor, own_need(*tensor, hashes), hashes.whole});
    const auto enter = [&](Groups& groups, std::size_t group) {
      SampleChoice*& holder = groups[group];
      if ((holder == nullptr || rank_of(choice) < rank_of(*holder)) && !is_left_out(*tensor)) holder = &choice;
    };
    enter(essential, hashes.kind);
    enter(essential, hashes.layer);
    if (choice.need == Need::low) enter(experts, hashes.expert);
  };
  constexpr std::size_t block = 4096;
  compute_in_turns((tensors.size() + block - 1) / block, [&](Turn turn) {
    const auto some =
        std::span(tensors).subspan(turn.index * block, std::min(block, tensors.size() - turn.index * block));
    std::vector<NameHashes> hashes(some.size());
    std::ranges::transform(some, hashes.begin(), [](const Tensor* tensor) { return hashes_of_name(tensor->name); });
    if (!turn.wait()) return;
    for (std::size_t i = 0; i < some.size(); ++i) add(some[i], hashes[i]);
  });
  for (const auto& [groups, need] : {std::pair(&experts, Need::high), std::pair(&essential, Need::essential)}) {
    for (const auto& [group, holder] : *groups) {
      if (holder != nullptr) holder->need = need;
    }
  }
  const auto comes_first = [](const SampleChoice& left, const SampleChoice& right) {
    return std::pair(left.need, left.lot) < std::pair(right.need, right.lot);
  };
  if (choices.size() > most) {
    std::nth_element(choices.begin(), choices.begin() + static_cast<std::ptrdiff_t>(most), choices.end(), comes_first);
    choices.resize(most);
  }
  std::erase_if(choices,
                [&](const SampleChoice& one) { return one.need != Need::essential && is_left_out(*one.tensor); });
  std::sort(choices.begin(), choices.end(), comes_first);
  return choices;
}

}  // namespace ckpt_doctor
