# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# Both hooks of .pre-commit-hooks.yaml, under real pre-commit.

commits_are_judged_by() {
  # pre-commit's pip finds scikit-build-core among our tools. pip reads this variable's 0 as "do not isolate".
  export VIRTUALENV_SYSTEM_SITE_PACKAGES=true PIP_NO_BUILD_ISOLATION=0
  enter_repository
  use_hook "$1"
  add_fixture layout/stray-from-accelerate
  commit_is_stopped stray-single-file
  says 'ckpt-doctor check . --fix'

  "$program" check . --fix
  commit_is_stopped stray-single-file
  git add -A
  commit_passes
  exits 1 grep '^\.cache' <<<"$(git ls-files)"

  git rm -q model-00002-of-00002.safetensors
  commit_is_stopped missing-shard
}

trial commits_are_judged_by ckpt-doctor
trial commits_are_judged_by ckpt-doctor-system
