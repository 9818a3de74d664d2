// A part of kernels.cpp, which includes it once for each instruction set.

using Floats = hn::ScalableTag<float>;
using FloatVector = hn::Vec<Floats>;

// `Terms::of` gives the terms of some elements. Zeros must add nothing, since they fill the lanes
// beyond `count`.
template <typename Terms, std::size_t Inputs>
HWY_INLINE void add_lanes(const std::array<const float*, Inputs>& inputs, std::size_t first, std::size_t count,
                          std::array<FloatVector, Terms::count>& sums) {
  std::array<FloatVector, Inputs> values = zeros<Inputs>(Floats());
  for (std::size_t i = 0; i < Inputs; ++i)
    std::memcpy(static_cast<void*>(&values[i]), inputs[i] + first, count * sizeof(float));
  const auto terms = Terms::of(values);
  for (std::size_t term = 0; term < Terms::count; ++term) sums[term] = hn::Add(sums[term], terms[term]);
}

// The sums move to doubles before they lose digits.
template <typename Terms, std::size_t Inputs>
std::array<double, Terms::count> sum_terms(std::array<const float*, Inputs> inputs, std::size_t size) {
  constexpr std::size_t lanes = hn::MaxLanes(Floats());
  std::array<double, Terms::count> totals{};
  for (std::size_t done = 0; done < size;) {
    const std::size_t end = std::min(size, done + 256 * lanes);
    std::array<FloatVector, Terms::count> sums = zeros<Terms::count>(Floats());
    for (; done + lanes <= end; done += lanes) add_lanes<Terms>(inputs, done, lanes, sums);
    if (done < end) add_lanes<Terms>(inputs, done, end - done, sums);
    done = end;
    for (std::size_t term = 0; term < Terms::count; ++term) {
      std::array<float, lanes> sum{};
      hn::StoreU(sums[term], Floats(), sum.data());
      for (const float lane : sum) totals[term] += lane;
    }
  }
  return totals;
}

// In the order of ErrorSums.
struct ErrorTerms {
  static constexpr std::size_t count = 3;

  static HWY_INLINE std::array<FloatVector, count> of(const std::array<FloatVector, 2>& values) {
    const auto& [copy, source] = values;
    return {source * source, copy * copy, (copy - source) * (copy - source)};
  }
};

// In the order of ChangeSums.
struct ChangeTerms {
  static constexpr std::size_t count = 8;

  static HWY_INLINE std::array<FloatVector, count> of(const std::array<FloatVector, 3>& values) {
    const auto& [copy, source, base] = values;
    const FloatVector error = copy - source;
    const FloatVector change = source - base;
    const FloatVector lifted = error * change * hn::Set(Floats(), scatter_lift);
    const FloatVector large =
        hn::IfThenElseZero(hn::Gt(hn::Abs(change), hn::Abs(base) * hn::Set(Floats(), 1.0F / 32)), change);
    return {change * change, base * base,     base * change, error * change,
            error * base,    lifted * lifted, large * large, error * large};
  }
};
