# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# --deep against the SHA-256 of Git LFS pointers.

# Changes the lowest byte of the file's last value, in place.
change_a_value() {
  local offset byte
  offset=$(($(stat -c %s "$1") - 4))
  byte=$(od -An -tu1 -j "$offset" -N1 "$1")
  printf '%b' "\\x$(printf %x $((byte ^ 1)))" | dd of="$1" bs=1 seek="$offset" conv=notrunc status=none
}

enter_verified_repository() {
  enter_repository
  add_fixture healthy/sharded
  git commit -q -m Model
  exits 0 "$program" check --deep --strict
}

a_silently_changed_value_is_an_error() {
  local file=model-00001-of-00003.safetensors
  enter_verified_repository
  touch -r "$file" ../time
  change_a_value "$file"
  touch -r ../time "$file"
  exits 0 "$program" check --strict
  exits 1 "$program" check --deep
  says "error[checksum-mismatch]: $file"
  says "$(git show "HEAD:$file" | sed -n 's/^oid sha256://p')"
}

a_file_written_since_git_add_is_a_warning() {
  local file=model-00001-of-00003.safetensors
  enter_verified_repository
  change_a_value "$file"
  touch -d '+1 minute' "$file"
  exits 0 "$program" check --deep
  says "warning[checksum-mismatch]: $file"
  exits 0 "$program" check --deep --staged --strict
  git add "$file"
  exits 0 "$program" check --deep --strict
}

pointers_that_cannot_be_read_are_mentioned() {
  enter_verified_repository
  does_not_say 'LFS pointer'
  exits 0 env PATH=/nowhere "$program" check --deep
  says 'No file was compared with its Git LFS pointer'
}

trial pointers_that_cannot_be_read_are_mentioned
trial a_silently_changed_value_is_an_error
trial a_file_written_since_git_add_is_a_warning
