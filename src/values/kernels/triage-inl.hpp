// A part of kernels.cpp, which includes it once for each instruction set.

// The elements that match the pattern become zero, and only a zero borrows into its own top bit.
inline std::size_t triage_vectors(const NonFiniteWords& pattern, std::span<const char> values, Triage& result) {
  const hn::ScalableTag<std::uint64_t> tag;
  const std::size_t step = 8 * hn::Lanes(tag);
  auto any_bits = hn::Zero(tag);
  auto borrows = hn::Zero(tag);
  std::size_t done = 0;
  for (; done + step <= values.size(); done += step) {
    const auto words = load_bytes(tag, values.data() + done);
    any_bits = hn::Or(any_bits, words);
    const auto difference = hn::Xor(hn::And(words, hn::Set(tag, pattern.mask)), hn::Set(tag, pattern.wanted));
    borrows = hn::Or(borrows, hn::AndNot(difference, hn::Sub(difference, hn::Set(tag, pattern.ones))));
  }
  result.is_all_zero = hn::AllTrue(tag, hn::Eq(any_bits, hn::Zero(tag)));
  result.has_non_finite = !hn::AllTrue(tag, hn::Eq(hn::And(borrows, hn::Set(tag, pattern.tops)), hn::Zero(tag)));
  return done;
}
