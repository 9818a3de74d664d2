# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# What --staged counts as the commit, tried through the system hook.

shard="model-00002-of-00003.safetensors"

stage_a_readme() {
  echo 'A model.' >README.md
  git add README.md
}

a_forgotten_shard_fails() {
  enter_repository
  use_hook ckpt-doctor-system
  add_fixture healthy/sharded
  git rm -q --cached "$shard"
  commit_is_stopped missing-shard
  git add --intent-to-add "$shard"
  commit_is_stopped missing-shard
  git add "$shard"
  commit_passes
}

# pre-commit hides unstaged changes by stashing them, so some trials have git run the program itself.
use_plain_hook() {
  printf '#!/bin/sh\n"%s" check --staged "%s" && echo ...Passed\n' "$program" "$1" >.git/hooks/pre-commit
  chmod +x .git/hooks/pre-commit
}

a_file_that_is_only_intended_does_not_count() {
  enter_repository
  add_fixture layout/stray-from-accelerate
  use_plain_hook .
  git rm -q --cached model.safetensors
  git add --intent-to-add model.safetensors
  commit_passes
}

an_untracked_checkpoint_is_ignored() {
  enter_guarded healthy/sharded
  cp -R "$fixtures/layout/missing-shard/model" checkpoint-500
  stage_a_readme
  commit_passes
  git add checkpoint-500
  commit_is_stopped missing-shard
}

a_repository_without_weights_yet_passes() {
  enter_repository
  use_hook ckpt-doctor-system
  stage_a_readme
  commit_passes
  cp "$fixtures/healthy/sharded/model/config.json" .
  git add config.json
  commit_passes
  says 'no weights are staged'
}

commit_all_after_a_conversion_fails() {
  enter_guarded pickle/sharded
  "$program" check . --fix
  commit_is_stopped no-weights --all
  git add -A
  commit_passes
}

a_commit_of_named_paths_is_judged_alone() {
  enter_guarded healthy/sharded
  rm "$shard"
  commit_is_stopped missing-shard -- "$shard"
}

# A sound file of 104 kB.
write_large_weights() {
  local header='{"__metadata__":{"format":"pt"},"w":{"dtype":"F32","shape":[26000],"data_offsets":[0,104000]}}'
  printf '\x80\0\0\0\0\0\0\0%-128s' "$header" >model.safetensors
  repeated '<' 104000 >>model.safetensors
}

# repeated BYTE COUNT
repeated() { head -c "$2" /dev/zero | tr '\0' "$1"; }

large_weights_outside_lfs_fail_until_the_advice_is_taken() {
  enter_repository
  git rm -q .gitattributes
  use_hook ckpt-doctor-system
  write_large_weights
  git add model.safetensors
  commit_is_stopped not-in-lfs
  bash -ec "$(sed -n 's/^ *help: \(git lfs\)/\1/p' <<<"$output")"
  commit_passes
  exits 0 git lfs ls-files
  says model.safetensors
}

any_large_file_must_be_in_lfs() {
  enter_guarded healthy/sharded
  mkdir assets
  head -c 100001 /dev/zero >"assets/demo [1].gif"
  git add assets
  commit_is_stopped not-in-lfs
  bash -ec "$(sed -n 's/^ *help: \(git lfs\)/\1/p' <<<"$output")"
  commit_passes
}

# staged_file_exits STATUS, for a file with the content of standard input.
staged_file_exits() {
  cat >file
  git add file
  exits "$1" "$program" check --staged
}

the_limits_are_the_hubs_even_without_a_model() {
  enter_repository
  repeated '\0' 100000 | staged_file_exits 0
  repeated '\0' 100001 | staged_file_exits 1
  repeated x 10485760 | staged_file_exits 0
  repeated x 10485761 | staged_file_exits 1
  repeated '\377' 100001 | staged_file_exits 1
  repeated '\1' 100001 | staged_file_exits 1
  { printf %%PDF- && repeated x 100000; } | staged_file_exits 1
  { printf '\xff\xfe' && repeated '\0' 100000; } | staged_file_exits 0
  { repeated x 512 && repeated '\0' 100000; } | staged_file_exits 0
  printf '語%.0s' {1..40000} | staged_file_exits 0
}

the_staged_bytes_say_what_is_binary() {
  enter_repository
  repeated '\0' 200000 | staged_file_exits 1
  echo text >file
  exits 1 "$program" check --staged
}

a_binary_file_that_was_pushed_before_passes() {
  enter_repository
  repeated '\0' 200000 | staged_file_exits 1
  git commit -q -m Picture
  exits 1 "$program" check --staged
  git clone -q . ../clone
  cd ../clone || return
  exits 0 "$program" check --staged
  git checkout -q -b other
  exits 0 "$program" check --staged
  repeated '\0' 200001 | staged_file_exits 1
}

a_link_counts_only_with_its_target() {
  enter_repository
  add_fixture healthy/sharded
  mv "$shard" ../outside
  ln -s ../outside "$shard"
  git add -A
  exits 1 "$program" check --staged
  says "$shard"
  mv ../outside inside
  ln -sf inside "$shard"
  git add "$shard"
  exits 1 "$program" check --staged
  git add inside
  exits 0 "$program" check --staged
}

an_object_that_git_cannot_read_is_no_pass() {
  local object
  enter_repository
  repeated '\0' 200000 | staged_file_exits 1
  object=$(git rev-parse :file)
  rm -f ".git/objects/${object:0:2}/${object:2}"
  exits 2 "$program" check --staged
}

skipped_lfs_downloads_are_a_note() {
  enter_guarded healthy/sharded
  GIT_LFS_SKIP_SMUDGE=1 git clone -q . ../clone
  cd ../clone || return
  "$tools/bin/pre-commit" install
  stage_a_readme
  commit_passes
  says 'note[lfs-pointer]'
  exits 1 "$program" check
  says 'error[lfs-pointer]'
  git rm -q "$shard"
  commit_is_stopped missing-shard
}

# Stages FILE cut short and leaves it whole in the work tree, and then the reverse.
staged_content_counts() {
  cp "$1" ../whole
  truncate -s -20 "$1"
  git add "$1"
  cp ../whole "$1"
  commit_is_stopped "$2"
  git add "$1"
  truncate -s -20 "$1"
  stage_a_readme
  commit_passes
}

staged_content_counts_under_pre_commit() {
  enter_guarded healthy/sharded
  staged_content_counts "$shard" truncated-file
}

staged_content_counts_without_a_stash() {
  enter_repository
  add_fixture healthy/sharded
  git commit -q -m Model
  use_plain_hook .
  staged_content_counts "$@"
}

staged_content_counts_for_json_in_lfs() {
  enter_repository
  git lfs track config.json
  add_fixture healthy/sharded
  git commit -q -m Model
  use_plain_hook .
  staged_content_counts config.json invalid-json
}

a_linked_worktree_has_its_own_index() {
  enter_guarded healthy/sharded
  git worktree add -q ../linked
  cd ../linked || return
  git rm -q "$shard"
  commit_is_stopped missing-shard
  exits 0 env -C ../repository "$program" check --staged
  git checkout -q HEAD -- "$shard"
  stage_a_readme
  commit_passes
}

a_linked_worktree_finds_lfs_objects_of_a_subfolder() {
  enter_repository
  cp -R "$fixtures/healthy/sharded/model" 'my model'
  git add -A
  git commit -q -m Model
  git worktree add -q ../linked
  use_plain_hook 'my model'
  cd ../linked || return
  staged_content_counts "my model/$shard" truncated-file
}

a_cut_gguf_file_fails() {
  enter_guarded healthy/gguf-only
  stage_a_readme
  commit_passes
  truncate -s -9 model-f32.gguf
  git add model-f32.gguf
  commit_is_stopped truncated-file
}

trial a_forgotten_shard_fails
trial a_file_that_is_only_intended_does_not_count
trial a_cut_gguf_file_fails
trial an_untracked_checkpoint_is_ignored
trial a_repository_without_weights_yet_passes
trial commit_all_after_a_conversion_fails
trial a_commit_of_named_paths_is_judged_alone
trial large_weights_outside_lfs_fail_until_the_advice_is_taken
trial any_large_file_must_be_in_lfs
trial the_limits_are_the_hubs_even_without_a_model
trial the_staged_bytes_say_what_is_binary
trial a_binary_file_that_was_pushed_before_passes
trial a_link_counts_only_with_its_target
trial an_object_that_git_cannot_read_is_no_pass
trial skipped_lfs_downloads_are_a_note
trial staged_content_counts_under_pre_commit
trial staged_content_counts_without_a_stash "$shard" truncated-file
trial staged_content_counts_without_a_stash config.json invalid-json
trial staged_content_counts_for_json_in_lfs
trial a_linked_worktree_has_its_own_index
trial a_linked_worktree_finds_lfs_objects_of_a_subfolder
