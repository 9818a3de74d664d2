#include "values/sample.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <atomic>
#include <set>

#include "model/names.hpp"

namespace ckpt_doctor::testing {
namespace {

using ::testing::ElementsAre;

// A file of any size that reads as zeros, but for one range of NaN.
class SpoiledFile final : public File {
 public:
  SpoiledFile() : File("model.safetensors", {FileType::regular, UINT64_MAX}) {}

  void read_ranges(std::span<const ReadRequest> requests) const override {
    for (const auto& [offset, into] : requests) {
      ++reads;
      bytes += into.size();
      const auto place = [start = offset, part = into](std::uint64_t at) {
        return part.data() + (std::clamp(at, start, start + part.size()) - start);
      };
      std::fill(into.begin(), into.end(), '\0');
      std::fill(place(spoiled.offset), place(spoiled.offset + spoiled.size), '\xFF');
    }
  }
  [[nodiscard]] bool is_metered() const override { return metered; }

  ByteRange spoiled;
  bool metered = false;
  mutable std::atomic<std::uint64_t> reads = 0;
  mutable std::atomic<std::uint64_t> bytes = 0;
};

class LargeModelSample : public ::testing::Test {
 protected:
  void add(const std::string& name, const Shape& shape) {
    Tensor& tensor = tensors.emplace_back(make_tensor(Name(name), DType::bf16, shape));
    tensor.form.edit().pieces.push_back({storage_, size_, 0, tensor.element_count()});
    size_ += tensor.byte_size();
  }

  // The sizes of an 8B Llama.
  void add_model(int layers, int experts = 0) {
    add("lm_head.weight", {128'256, 4096});
    add("model.embed_tokens.weight", {128'256, 4096});
    for (int layer = 0; layer < layers; ++layer) {
      const auto in_layer = [&](const std::string& name) {
        return fmt::format("model.layers.{}.{}.weight", layer, name);
      };
      add(in_layer("input_layernorm"), {4096});
      for (int expert = 0; expert < std::max(experts, 1); ++expert) {
        for (const std::string kind : {"w1", "w2", "w3"})
          add(in_layer(experts > 0 ? fmt::format("mlp.experts.{}.{}", expert, kind) : "mlp." + kind), {14'336, 4096});
      }
      add(in_layer("post_attention_layernorm"), {4096});
      for (const std::string kind : {"k", "o", "q", "v"}) add(in_layer("self_attn." + kind + "_proj"), {4096, 4096});
    }
    add("model.norm.weight", {4096});
  }

  std::vector<Sample> sample() {
    file->reads = file->bytes = 0;
    return sample_values(
        pointers_to(tensors),
        [](const Tensor& tensor) { return has(tensor.name, "embed") || has(tensor.name, "head"); },
        [](const Tensor&) { return false; });
  }

  // The tensors that show NaN when these bytes of one are spoiled.
  Strings found_with(const Tensor& tensor, ByteRange part) {
    file->spoiled = {tensor.offset_of(tensor.pieces()[0]) + part.offset, part.size};
    Strings names;
    for (const Sample& one : sample()) {
      if (one.has_nan) names.emplace_back(one.tensor->name);
    }
    return names;
  }

  // How many different things `group_of` makes of the sampled names.
  std::size_t sampled_groups(const std::function<std::string(const std::string&)>& group_of) {
    std::set<std::string> groups;
    for (const Sample& one : sample()) groups.insert(group_of(one.tensor->name.str()));
    groups.erase("");
    return groups.size();
  }
  static std::string kind_of(const std::string& name) { return without_numbers(name); }
  static std::string layer_of(const std::string& name) {
    return has(name, "layers") ? std::string(split(name, '.')[2]) : "";
  }

  std::shared_ptr<SpoiledFile> file = std::make_shared<SpoiledFile>();
  std::vector<Tensor> tensors;

 private:
  StoragePtr storage_ = std::make_shared<Storage>(Storage{file, 0, UINT64_MAX});
  std::uint64_t size_ = 0;
};

TEST_F(LargeModelSample, EachLayerKindAndNormOfADenseModelShowsInFewReads) {
  add_model(32);
  EXPECT_EQ(sampled_groups(layer_of), 32);
  EXPECT_EQ(sampled_groups(kind_of), 12);
  for (const Tensor& tensor : tensors) {
    if (tensor.shape().size() == 2) continue;
    EXPECT_THAT(found_with(tensor, {0, tensor.byte_size()}), ElementsAre(tensor.name));
  }
  EXPECT_LT(file->reads, 90U);
  EXPECT_LT(file->bytes, 1U << 20U);
}

TEST_F(LargeModelSample, EachMatrixOfAnAdapterShowsInHalfAsManyReads) {
  for (int part = 0; part < 224; ++part) {
    add(fmt::format("model.layers.{}.proj{}.lora_A.weight", part / 7, part % 7), {16, 4096});
    add(fmt::format("model.layers.{}.proj{}.lora_B.weight", part / 7, part % 7), {4096, 16});
  }
  EXPECT_EQ(sample().size(), 448);
  EXPECT_EQ(file->reads, 224U);
}

TEST_F(LargeModelSample, EachExpertOfAMixtralShows) {
  add_model(32, 8);
  EXPECT_EQ(sampled_groups([](const std::string& name) { return has(name, "experts") ? name : ""; }), 32 * 8 * 3);
}

TEST_F(LargeModelSample, AHugeOneIsCoveredByLayerKindAndExpertInBoundedReads) {
  add_model(64, 128);
  const auto expert_of = [](const std::string& name) {
    return has(name, "experts") ? std::string(split(name, '.')[5]) : "";
  };
  EXPECT_EQ(sampled_groups(layer_of), 64);
  EXPECT_EQ(sampled_groups(kind_of), 12);
  EXPECT_EQ(sampled_groups(expert_of), 128);
  EXPECT_LE(file->reads, 1024U);
}

TEST_F(LargeModelSample, AMeteredSourceIsAskedForLittleMoreThanEachLayerAndKind) {
  add_model(80);
  file->metered = true;
  EXPECT_EQ(sampled_groups(layer_of), 80);
  EXPECT_EQ(sampled_groups(kind_of), 12);
  EXPECT_LT(file->reads, 105U);
}

TEST_F(LargeModelSample, EachExpertOfAStackShows) {
  add("model.layers.0.mlp.experts.down_proj", {32, 2880, 2880});
  const std::uint64_t size = tensors[0].byte_size() / 32;
  for (std::uint64_t expert = 0; expert < 32; ++expert)
    EXPECT_EQ(found_with(tensors[0], {expert * size, size}).size(), 1);
}

TEST_F(LargeModelSample, TheRowOfAnAddedTokenShows) {
  add_model(1);
  EXPECT_THAT(found_with(tensors[1], {tensors[1].byte_size() - 8192, 8192}), ElementsAre("model.embed_tokens.weight"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
