#include "engine/edits.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "faults/repair/subject.hpp"
#include "scan/scan.hpp"
#include "support/state_dict.hpp"
#include "values/select.hpp"
#include "write/transaction.hpp"

namespace ckpt_doctor::testing {
namespace {

void commit_edits(RepairCase& subject, const std::function<std::vector<Edit>(const Checkpoint&)>& edits_for) {
  Draft draft{scan_checkpoint(local_disk(), subject.folder)};
  for (const Edit& edit : edits_for(draft.checkpoint)) apply_edit(draft, edit);
  commit_repair(subject.disk, make_plan(std::move(draft), {}));
}

TEST(Edits, CreateFilesAndSetKeysInAnyJsonFileAndCanBeUndone) {
  RepairCase subject("healthy/sharded");
  put_file(subject.path("tokenizer.json"), subject.original["tokenizer.json"] = R"({"model": {"vocab": {"a": 0}}})");
  commit_edits(subject, [](const Checkpoint& /*checkpoint*/) {
    return std::vector<Edit>{edit::CreateFile{"chat_template.jinja", "{{ messages }}"},
                             edit::SetJson{"tokenizer.json", "/model/vocab/a", "7"},
                             edit::SetJson{"tokenizer_config.json", "/eos_token", R"("a")"},
                             edit::SetJson{"model.safetensors.index.json", "/metadata/note", "1"}};
  });
  const Checkpoint written = scan_checkpoint(local_disk(), subject.folder);
  EXPECT_EQ(read_whole_file(subject.path("chat_template.jinja")), "{{ messages }}");
  EXPECT_EQ(written.json_file("tokenizer.json")->vocabulary->id_of("a"), 7U);
  EXPECT_EQ(written.tokenizer_config().at("eos_token"), "a");
  EXPECT_THAT(read_whole_file(subject.path("model.safetensors.index.json")), ::testing::HasSubstr(R"("note": 1)"));
  EXPECT_TRUE(ended(subject.undo(), 0));
  EXPECT_TRUE(same(subject.files(), subject.original));
}

TEST(Edits, ANewFileNeverReplacesOne) {
  RepairCase subject("healthy/sharded");
  for (const char* name : {"notes.txt", "config.json"}) {
    put_file(subject.path("notes.txt"), subject.original["notes.txt"] = "mine");
    const auto create = [&](const Checkpoint& /*checkpoint*/) {
      return std::vector<Edit>{edit::CreateFile{name, "{}"}};
    };
    EXPECT_THROW(commit_edits(subject, create), Error) << name;
    EXPECT_TRUE(same(subject.files(), subject.original));
  }
}

TEST(Edits, AComputedTensorReplacesTheStoredOneAsItIsWritten) {
  RepairCase subject("healthy/sharded");
  // Larger than the window and the block through which it is read.
  const Array matrix = Dice(0).floats({40'000, 3});
  put_file(subject.path("model.safetensors"), safetensors_of({{"w", matrix}}));
  commit_edits(subject, [](const Checkpoint& checkpoint) {
    const WeightSet& set = checkpoint.sets.at(0);
    return std::vector<Edit>{edit::Put{set.id, select_along(*set.tensors().at(0), 1, {true, false, true})}};
  });
  Array wanted{DType::f32, {40'000, 2}, ""};
  for (std::size_t row = 0; row < matrix.bytes.size(); row += 12)
    wanted.bytes += matrix.bytes.substr(row, 4) + matrix.bytes.substr(row + 8, 4);
  EXPECT_EQ(load_saved(subject.folder), (StateDict{{"w", wanted}}));
}

}  // namespace

}  // namespace ckpt_doctor::testing
