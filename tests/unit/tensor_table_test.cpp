#include <gtest/gtest.h>

#include <set>

#include "base/checksum.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "formats/safetensors/shard_index.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::testing {
namespace {

TensorTable table_named(const Strings& names) {
  std::vector<Tensor> rows;
  for (const std::string& name : names) rows.push_back(make_tensor(Name(name), DType::f32, {2}));
  return TensorTable(std::move(rows));
}

Index index_with_map(const std::string& members) {
  Index index{{.text = Lazy(Bytes(R"({"weight_map": {)" + members + "}}"))}};
  parse_shard_index(index);
  index.entries = entries_in_text(index);
  return index;
}

TEST(Name, OutlivesItsPoolAndTheOtherNamesInIt) {
  std::vector<Name> kept;
  {
    NamePool pool;
    for (std::size_t size = 0; size < 20'000; size += 7) {
      const Name name = pool.add(std::string(size, static_cast<char>('a' + size % 26)));
      if (size % 5 == 0) kept.push_back(name);
    }
  }
  for (std::size_t i = 0; i < kept.size(); ++i)
    EXPECT_EQ(kept[i].str(), std::string(35 * i, static_cast<char>('a' + 35 * i % 26)));
}

TEST(Name, CanBeGivenAPartOfItself) {
  Name name("module.model.layers.0.weight");
  const Name copy = name;
  name = name.substr(7);
  EXPECT_EQ(name.str(), "model.layers.0.weight");
  EXPECT_EQ(copy.str(), "module.model.layers.0.weight");
}

TEST(TensorTable, IsSharedUntilItIsEdited) {
  const TensorTable scanned = table_named({"a", "b"});
  TensorTable trial = scanned;
  EXPECT_EQ(&trial[0], &scanned[0]);
  trial.edit()[0].name = "c";
  trial.edit()[1].form.edit().shape = {3};
  EXPECT_EQ(names_of(pointers_to(scanned)), (Strings{"a", "b"}));
  EXPECT_EQ(shapes_of(pointers_to(scanned)), (Strings{"[2]", "[2]"}));
  EXPECT_EQ(names_of(pointers_to(trial)), (Strings{"c", "b"}));
  EXPECT_EQ(shapes_of(pointers_to(trial)), (Strings{"[2]", "[3]"}));
}

TEST(TensorTable, TensorsOfOneDtypeAndShapeShareAFormAndKeepTheirOwnBytes) {
  const std::vector<Tensor> written{make_tensor(Name("a"), DType::f32, {4}), make_tensor(Name("b"), DType::f4, {4}),
                                    make_tensor(Name("c"), DType::f32, {4})};
  const auto entries = safetensors::parse_header(Bytes(safetensors::format_header(written, {}).substr(8)), {}).entries;
  const Tensor& first = entries.at(0).tensor;
  const Tensor& last = entries.at(2).tensor;
  EXPECT_EQ(&*first.form, &*last.form);
  EXPECT_EQ(entries[1].tensor.pieces()[0].count, 2U);
  EXPECT_EQ(last.offset_of(last.pieces()[0]), 18U);
  EXPECT_EQ(last.detached_piece(0).start, 18U);
  EXPECT_FALSE(is_same_view(first, last));
}

TEST(NewNames, RenameOnceEvenWhereNamesAreSwapped) {
  const NewNames names({{Name("a"), Name("b")}, {Name("b"), Name("a")}});
  EXPECT_EQ(names.find("a")->str(), "b");
  EXPECT_EQ(names.find("b")->str(), "a");
  EXPECT_EQ(names.find("c"), nullptr);
  EXPECT_EQ(first_repeated({"a", "b", "b", "a"}), "b");
  EXPECT_EQ(first_repeated({"a", "b"}), std::nullopt);
}

TEST(IndexDigest, AgreesOnlyWithAnIndexThatListsEachTensorInItsShard) {
  const WeightSet set{.files = {{.name = "x", .tensors = table_named({"0.w1", "1.w2"})},
                                {.name = "y", .tensors = table_named({"2.w3"})}}};
  for (const char* exact : {R"("0.w1": "x", "1.w2": "x", "2.w3": "y")", R"("2.w3": "./y", "1.w2": "x", "0.w1": "./x")",
                            R"("old": "z"}, "weight_map": {"0.w1": "x", "1.w2": "x", "2.w3": "y")"})
    EXPECT_TRUE(set.is_listed_by(index_with_map(exact))) << exact;
  for (const char* wrong :
       {"", R"("0.w1": "x", "1.w2": "x")", R"("0.w1": "x", "1.w2": "y", "2.w3": "x")",
        R"("0.w2": "x", "1.w1": "x", "2.w3": "y")", R"("0.w1": "x", "1.w2": "x", "2.w3": "y", "": "y")",
        R"("0.w1": "x", "1.w2": "x", "2.w3": "y", "a": "y", "a": "y")", R"("0.w1": "x", "1.w2": "x", "2.w3": "y",)",
        R"("0.w1": "x", "1.w2": "x", "2.w3": "y", "a": 1)"})
    EXPECT_FALSE(set.is_listed_by(index_with_map(wrong))) << wrong;
}

TEST(IndexDigest, DependsOnEveryByteOfANameAndOnItsLength) {
  std::set<std::uint64_t> hashes;
  for (std::size_t size = 0; size < 70; ++size) {
    EXPECT_TRUE(hashes.insert(keyed_hash(std::string(size, '\0'))).second) << size;
    for (std::size_t at = 0; at < size; ++at)
      EXPECT_TRUE(hashes.insert(keyed_hash(std::string(size, '\0').replace(at, 1, "a"))).second) << size << " " << at;
  }
}

TEST(IndexEntries, AreThoseOfTheLastWeightMapInItsOrder) {
  const Index index = index_with_map(R"("old": "z"}, "weight_map": {"b": "./y", "a": "x", "c": "./y")");
  Strings listed;
  for (const IndexEntry& entry : *index.entries) listed.push_back(entry.tensor.str() + index.shards.at(entry.shard));
  EXPECT_EQ(listed, (Strings{"by", "ax", "cy"}));
  EXPECT_TRUE(index_with_map(R"("a": "x", "b": null)").entries->empty());
}

}  // namespace
}  // namespace ckpt_doctor::testing
