#include "ranks/zero/partitions.hpp"

#include "base/wording.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::zero {
namespace {

// Walks partitions as if they were one vector.
class FlatVector {
 public:
  explicit FlatVector(std::vector<Partition> parts) : parts_(std::move(parts)) {
    for (const Partition& part : parts_) left_ += part.run.count;
  }

  [[nodiscard]] std::uint64_t left() const { return left_; }

  // Appends the next `count` elements to a tensor, or skips them as padding when there is none.
  void take(std::uint64_t count, Tensor* tensor) {
    if (count > left_) malformed("the ranks hold fewer values than the parameters need");
    left_ -= count;
    while (count > 0) {
      const Partition& part = parts_[place_];
      const std::uint64_t step = std::min(count, part.run.count - used_);
      if (tensor != nullptr && step > 0) append(*tensor, part, step);
      count -= step;
      used_ += step;
      if (used_ == part.run.count) {
        ++place_;
        used_ = 0;
      }
    }
  }

 private:
  void append(Tensor& tensor, const Partition& part, std::uint64_t count) const {
    std::uint64_t first = 0;
    if (!tensor.pieces().empty()) {
      if (tensor.dtype != part.dtype || info(part.dtype).bits < 8)
        malformed("the ranks store {} in different dtypes", tensor.name);
      first = tensor.pieces().back().first + tensor.pieces().back().count;
    }
    tensor.dtype = tensor.stored_dtype = part.dtype;
    tensor.form.edit().pieces.push_back(
        {part.run.storage, part.run.start + used_ * unit_size(part.dtype), first, count, nullptr});
  }

  std::vector<Partition> parts_;
  std::size_t place_ = 0;
  std::uint64_t used_ = 0;
  std::uint64_t left_ = 0;
};

Tensor without_pieces(const NamedShape& parameter) {
  return make_tensor(Name(parameter.name), DType::f32, parameter.shape);
}

// `count` elements of a run, from element `first` of its tensor on.
Tensor part_of_run(const Tensor& tensor, const Piece& run, std::uint64_t first, std::uint64_t count) {
  Tensor part = make_tensor(tensor.name, tensor.dtype, {count});
  part.form.edit().pieces.push_back(
      {run.storage, tensor.offset_of(run) + (first - run.first) * unit_size(tensor.dtype), 0, count, nullptr});
  return part;
}

}  // namespace

std::vector<Tensor> join_groups(const std::vector<std::vector<NamedShape>>& groups, const Paddings& paddings,
                                const Ranks& ranks) {
  const auto are_as_many = [](const auto& counts, const auto& group) { return counts.size() == group.size(); };
  if (!paddings.empty() && !std::ranges::equal(paddings, groups, are_as_many))
    malformed("its param_alignment_paddings are not those of its parameters");
  std::vector<Tensor> tensors;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    std::vector<Partition> shares;
    for (const std::vector<Partition>& rank : ranks) {
      if (rank.size() != groups.size())
        malformed("the ranks hold {} and the model has {}", count_of(rank.size(), "group"), groups.size());
      shares.push_back(rank[group]);
    }
    FlatVector flat(std::move(shares));
    for (std::size_t i = 0; i < groups[group].size(); ++i) {
      const NamedShape& parameter = groups[group][i];
      flat.take(product(parameter.shape), &tensors.emplace_back(without_pieces(parameter)));
      if (!paddings.empty()) flat.take(paddings[group][i], nullptr);
    }
    if (flat.left() >= 2 * ranks.size())
      malformed("the ranks hold {} more than the parameters need", count_of(flat.left(), "value"));
  }
  return tensors;
}

std::vector<Tensor> join_parameters(const std::vector<std::vector<NamedShape>>& groups, const Ranks& ranks) {
  std::vector<FlatVector> flats(ranks.begin(), ranks.end());
  std::vector<Tensor> tensors;
  for (const std::vector<NamedShape>& group : groups) {
    for (const NamedShape& parameter : group) {
      Tensor& tensor = tensors.emplace_back(without_pieces(parameter));
      std::uint64_t wanted = product(parameter.shape);
      const std::uint64_t share = (wanted + ranks.size() - 1) / ranks.size();
      tensor.form.edit().pieces.reserve(std::min<std::uint64_t>(ranks.size(), wanted));
      for (FlatVector& flat : flats) {
        const std::uint64_t real = std::min(share, wanted);
        flat.take(real, &tensor);
        flat.take(share - real, nullptr);
        wanted -= real;
      }
    }
  }
  for (const FlatVector& flat : flats) {
    if (flat.left() > 0) malformed("a rank holds {} more than the parameters need", count_of(flat.left(), "value"));
  }
  return tensors;
}

std::vector<Replica> samples_to_compare(const std::vector<Tensor>& masters, const std::vector<Tensor>& module) {
  constexpr std::uint64_t sample_length = 512;
  const TensorLookup copies(pointers_to(module));
  std::vector<Replica> samples;
  for (const Tensor& master : masters) {
    const Tensor* copy = copies.find(master.name);
    if (copy == nullptr || !copy->is_verbatim() || copy->shape() != master.shape() || !is_plain_float(copy->dtype) ||
        !is_plain_float(master.dtype))
      continue;
    for (const Piece& piece : master.pieces()) {
      const std::uint64_t count = std::min(sample_length, piece.count);
      const std::uint64_t first = piece.first + piece.count - count;
      samples.emplace_back(part_of_run(master, piece, first, count),
                           part_of_run(*copy, copy->pieces()[0], first, count));
    }
  }
  return samples;
}

}  // namespace ckpt_doctor::zero
