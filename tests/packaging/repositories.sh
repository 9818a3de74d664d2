# shellcheck shell=bash disable=SC2154 # harness.sh sets the folders
# Model repositories with Git LFS and pre-commit, and assertions about their commits.

# Makes ./repository and enters it. Its first commit tracks weights in Git LFS, and holds nothing else.
enter_repository() {
  git init -q repository
  cd repository || return
  git lfs install >/dev/null
  git lfs track '*.safetensors' '*.bin' >/dev/null
  git add -A
  git commit -q -m Start
}

add_fixture() {
  cp -R "$fixtures/$1/model/." .
  git add -A
}

# Commits a configuration with one of our hooks, and installs it. Only the system hook gets our build on PATH.
use_hook() {
  cat >.pre-commit-config.yaml <<END
repos:
  - repo: $scratch/source
    rev: $(git -C "$scratch/source" rev-parse HEAD)
    hooks:
      - id: $1
END
  git add .pre-commit-config.yaml
  git commit -q -m 'Use the hook'
  "$tools/bin/pre-commit" install
  if [[ $1 == ckpt-doctor-system ]]; then PATH=$root/build:$PATH; fi
}

# A repository whose last commit holds the fixture, guarded by the system hook.
enter_guarded() {
  enter_repository
  add_fixture "$1"
  use_hook ckpt-doctor-system
}

work_tree_digest() { find . -name .git -prune -o -type f -exec sha256sum {} + | sort | sha256sum; }

# commit_is_stopped RULE [GIT COMMIT OPTIONS...]
commit_is_stopped() {
  local head files
  head=$(git rev-parse HEAD)
  files=$(work_tree_digest)
  exits 1 git commit -m Broken "${@:2}"
  says "error[$1]"
  test "$(git rev-parse HEAD)" = "$head"
  test "$(work_tree_digest)" = "$files"
}

commit_passes() {
  exits 0 git commit -m Healthy
  says '...Passed'
}
