# shellcheck shell=bash source-path=SCRIPTDIR
# Runs and counts trials, and holds the assertions that they share.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
tools=${CKPT_DOCTOR_TOOLS:?run this through ./dev test-install}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

build_setting() { sed -n "s/^$1:[A-Z]*=//p" "$root/build/CMakeCache.txt"; }

# shellcheck disable=SC2034 # the suites use these
{
  fixtures=$root/fixtures
  program=$root/build/ckpt-doctor
  version=$(build_setting CMAKE_PROJECT_VERSION)
}
passed=0
failed=0

# Shuts out the user's own settings, and makes $scratch/source a repository of the checkout's present files.
prepare_scratch() {
  # shellcheck disable=SC2046 # one name a word
  unset $(git rev-parse --local-env-vars) GIT_LFS_SKIP_SMUDGE SKIP
  export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=$scratch/gitconfig PRE_COMMIT_HOME=$scratch/pre-commit
  git config --global user.name Trial
  git config --global user.email trial@example.invalid
  git config --global init.defaultBranch main
  git config --global safe.directory "$root"
  (cd "$scratch" && git lfs install --skip-repo >/dev/null)

  mkdir "$scratch/source"
  git -C "$root" ls-files -z --cached --others --exclude-standard -- . ':!fixtures' |
    tar -C "$root" --null --ignore-failed-read -T - -cf - | tar -C "$scratch/source" -xf -
  git -C "$scratch/source" init -q
  git -C "$scratch/source" add -A
  git -C "$scratch/source" commit -q -m Sources

  # pip builds offline, with the compiler and flags of ./dev build so that ccache has the objects.
  CXX=$(build_setting CMAKE_CXX_COMPILER)
  SKBUILD_CMAKE_DEFINE=CKPT_DOCTOR_WERROR=$(build_setting CKPT_DOCTOR_WERROR)
  export CXX SKBUILD_CMAKE_DEFINE SKBUILD_BUILD_DIR=build
  export CMAKE_CXX_COMPILER_LAUNCHER=$root/tests/packaging/cached_compiler.sh
  export PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1
}

# trial FUNCTION [ARGS...] runs it in an empty folder. The first command that fails in it fails the trial.
trial() {
  local folder start=$SECONDS status
  folder=$(mktemp -d -p "$scratch")
  # Testing the subshell with `if` or `||` would switch errexit off inside it.
  set +e
  (
    set -eE
    trap 'echo "failed at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
    cd "$folder"
    "$@"
  ) >"$folder.log" 2>&1 </dev/null
  status=$?
  set -e
  if ((status == 0)); then
    passed=$((passed + 1))
    echo "ok    ${*//_/ } ($((SECONDS - start)) s)"
  else
    failed=$((failed + 1))
    echo "FAIL  ${*//_/ }"
    tail -n 40 "$folder.log" | sed 's/^/      /'
  fi
}

summarize() {
  echo "$passed passed, $failed failed"
  ((passed > 0 && failed == 0))
}

# exits STATUS COMMAND... leaves the command's output for `says`.
exits() {
  local status=0
  output=$("${@:2}" 2>&1) || status=$?
  printf '$ %s\n%s\n' "${*:2}" "$output"
  ((status == $1)) || { echo "expected status $1, got $status" && return 1; }
}

says() { [[ $output == *"$1"* ]] || { echo "expected in the output: $1" && return 1; }; }
does_not_say() { [[ $output != *"$1"* ]] || { echo "not expected in the output: $1" && return 1; }; }

# The installed program finds the fault of a fixture and repairs it, with nothing in its environment.
checks_and_repairs() {
  local case=$fixtures/layout/stray-from-accelerate
  cp -R "$case/model" model
  exits 0 env -i "$1" --version
  says "$version"
  exits 1 env -i "$1" check model
  says 'error[stray-single-file]'
  exits 0 env -i "$1" check model --fix
  exits 0 env -i "$1" check model --strict
  exits 0 env -i "$1" diff model "$case/want"
}

# needs_only PROGRAM [LIBRARY...], beside the parts of glibc.
needs_only() {
  exits 0 ldd "$1"
  says libc.so
  exits 1 grep -Ev "^\s*(linux-vdso|lib(c|m|dl|rt|pthread$(printf '|%s' "${@:2}"))|/.*/ld-linux[^ ]*)\.so" <<<"$output"
}

needs_only_simdjson() { needs_only "$1" simdjson 'stdc\+\+' gcc_s; }

# example_in_manual FIRST_WORDS prints the example in docs/guide/install.md that begins with them.
example_in_manual() { sed -n "/^$1/,/^\`\`\`/p" "$root/docs/guide/install.md" | sed '/^```/,$d'; }

# has_data_files SHARE ZSH_FOLDER [MAN_SUFFIX]
has_data_files() {
  local file
  for file in "man/man1/ckpt-doctor.1${3-}" "man/man7/ckpt-doctor-rules.7${3-}" "zsh/$2/_ckpt-doctor" \
    bash-completion/completions/ckpt-doctor ckpt-doctor/report.schema.json; do
    exits 0 test -s "$1/$file"
  done
  for file in 'Boost Software License' 'Niels Lohmann' Lemire Zverovich 'Mark Adler' 'Eric Biggers' 'OpenSSL Project' \
    'University of Cambridge' 'Jesse Beder' 'Mark Gillard' 'TERMS AND CONDITIONS FOR USE'; do
    exits 0 grep -c "$file" "$1/ckpt-doctor/THIRD-PARTY-NOTICES"
  done
}

# shellcheck source=repositories.sh
source "$root/tests/packaging/repositories.sh"
