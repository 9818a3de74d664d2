// Owners, modes and times of files and folders.
#include <sys/xattr.h>

#include "faults/repair/child_process.hpp"
#include "source/process.hpp"
#include "support/state_dict.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(ReadOnlyFolder, IsRepairedOnlyElsewhere) {
  RepairCase subject;
  const std::string output = subject.workspace.path("out");
  set_mode(subject.folder, 0555);
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.fix())), ExitedWithCode(2), "read-only; use --output");
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.fix(subject.disk, {"--output", output}))), ExitedWithCode(0),
              "");
  set_mode(subject.folder, 0755);
  expect_untouched(subject);
  EXPECT_TRUE(loaded_from(snapshot(output)).contains("model.safetensors.index.json"));
}

TEST(ReadOnlyFolder, RefusesUndoAndCleanAndStaysRepaired) {
  RepairCase subject;
  ASSERT_TRUE(ended(subject.fix(), 0));
  set_mode(subject.folder, 0555);
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.undo())), ExitedWithCode(2), "read-only");
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.clean())), ExitedWithCode(2), "read-only");
  set_mode(subject.folder, 0755);
  EXPECT_TRUE(ended(subject.check(), 0, "kept-originals"));
}

TEST(Attributes, EachFileKeepsTheModeOfItsSource) {
  RepairCase subject;
  set_mode(subject.path("pytorch_model-00001-of-00002.bin"), 0400);
  set_mode(subject.path("pytorch_model-00002-of-00002.bin"), 0666);
  set_mode(subject.path("pytorch_model.bin.index.json"), 0640);
  ASSERT_TRUE(ended(subject.fix(), 0));
  EXPECT_EQ(status_of(subject.path("model-00001-of-00002.safetensors")).mode, 0400U);
  EXPECT_EQ(status_of(subject.path("model-00002-of-00002.safetensors")).mode, 0666U);
  EXPECT_EQ(status_of(subject.path("model.safetensors.index.json")).mode, 0640U);
}

TEST(Attributes, TheFolderKeepsItsTimeThroughEveryCommandOfTheRealProgram) {
  const RepairCase subject;
  for (const Strings& words : {Strings{CKPT_DOCTOR_BINARY, "check", subject.folder, "--fix"},
                               Strings{CKPT_DOCTOR_BINARY, "undo", subject.folder},
                               Strings{CKPT_DOCTOR_BINARY, "check", subject.folder, "--fix"},
                               Strings{CKPT_DOCTOR_BINARY, "clean", subject.folder, "--yes"}}) {
    EXPECT_EQ(run_program(words, {}), 0);
    EXPECT_EQ(subject.modified_ns(), long_ago_ns) << words[1];
  }
  EXPECT_FALSE(subject.has_backups());
}

TEST(Attributes, TheFolderGetsItsTimeBackAfterAKill) {
  for (const auto& [action, part] :
       {std::pair(Action::write, "new/"), std::pair(Action::rename, "new/"), std::pair(Action::sync_file, "1/done")}) {
    for (const bool undoes : {true, false}) {
      RepairCase subject;
      subject.kill_fix_at(action, part);
      EXPECT_TRUE(ended(undoes ? subject.undo() : subject.fix(), 0));
      EXPECT_EQ(subject.modified_ns(), long_ago_ns) << part;
    }
  }
}

constexpr unsigned other_user = 1234;
constexpr unsigned other_group = 4321;

void give_away(const std::string& folder) {
  ASSERT_EQ(::lchown(folder.c_str(), other_user, other_group), 0);
  for (const auto& [name, entry] : image_of(folder))
    ASSERT_EQ(::lchown(join_path(folder, name).c_str(), other_user, other_group), 0);
}

void expect_given_away(const std::string& folder) {
  auto entries = image_of(folder);
  entries["."];
  for (const auto& [name, entry] : entries) {
    const Access access = access_of(join_path(folder, name)).value();
    EXPECT_EQ(std::pair(access.owner, access.group), std::pair(other_user, other_group)) << name;
  }
}

TEST(Attributes, WhatRootWritesBelongsToTheFoldersOwner) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can give files away";
  for (const char* fixture : {"pickle/sharded", "distributed/zero3-2rank-frozen", "layout/missing-index"}) {
    const Workspace workspace;
    const std::string folder = workspace.copy(fixture);
    give_away(folder);
    set_mode(folder, 0750);
    ASSERT_EQ(run_tool({folder, "--fix", "--output", workspace.path("copy")}).status, 0);
    expect_given_away(workspace.path("copy"));
    EXPECT_EQ(status_of(workspace.path("copy")).mode, 0750U);
    ASSERT_EQ(run_tool({folder, "--fix"}).status, 0);
    expect_given_away(folder);
  }
}

TEST(Attributes, ConsolidatedWeightsAreAsPrivateAsTheRankFiles) {
  const Workspace workspace;
  const std::string folder = workspace.copy("distributed/zero3-2rank-frozen");
  for (const auto& [name, bytes] : snapshot(folder)) set_mode(join_path(folder, name), 0600);
  ASSERT_EQ(run_tool({folder, "--fix"}).status, 0);
  EXPECT_EQ(status_of(folder + "/model.safetensors").mode, 0600U);
}

TEST(Attributes, AGroupThatCannotBeKeptPassesNoRightsOn) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can give a file to a group that its owner is not in";
  RepairCase subject;
  set_mode(subject.path("pytorch_model-00001-of-00002.bin"), 0660);
  const auto fix_as_outsider = [&] {
    for (const auto& [name, entry] : image_of(subject.workspace.path()))
      std::ignore = ::lchown(subject.workspace.path(name).c_str(), other_user, other_group);
    if (::setgid(other_user) != 0 || ::setuid(other_user) != 0) ::_exit(99);
    exit_as(subject.fix());
  };
  EXPECT_EXIT(fix_as_outsider(), ExitedWithCode(0), "");
  EXPECT_EQ(status_of(subject.path("model-00001-of-00002.safetensors")).mode, 0600U);
}

TEST(Attributes, AnAccessListIsKept) {
  RepairCase subject;
  // Version 2, then the entries: the owner and one more user may read, and the group may not.
  const std::string acl = raw_bytes<std::uint32_t>(
      {2, 0x60001, UINT32_MAX, 0x40002, other_user, 0x00004, UINT32_MAX, 0x40010, UINT32_MAX, 0x00020, UINT32_MAX});
  if (::setxattr(subject.path("pytorch_model-00001-of-00002.bin").c_str(), acl_attribute, acl.data(), acl.size(), 0) !=
      0)
    GTEST_SKIP() << "this file system has no access lists";
  ASSERT_TRUE(ended(subject.fix(), 0));
  EXPECT_EQ(access_of(subject.path("model-00001-of-00002.safetensors")).value().acl, acl);
}

}  // namespace
}  // namespace ckpt_doctor::testing
