# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# The man pages and the completions, against what the program says of itself.

flags_of_help() {
  local command
  {
    for command in --fix $(commands_of_help); do "$program" "$command" --help; done | sed -n 's/^  \(-., \)\{0,1\}\(--[a-z-]*\).*/\2/p'
    printf '%s\n' --help --version
  } | sort -u
}
commands_of_help() { "$program" --help | sed -n '/^Usage:/,/^$/s/^  \([a-z]*\).*/\1/p' | sort; }

the_man_page_has_an_entry_for_every_flag_and_command() {
  local page=$root/man/ckpt-doctor.1
  mandoc -Tlint -Werror "$page" "$root/man/ckpt-doctor-rules.7"
  sed -n '/^\.TP$/{n;s/\\-/-/g;p}' "$page" >entries
  diff <(flags_of_help) <(grep -o -e '--[a-z-]*' entries | sort)
  diff <(commands_of_help) <(sed -n '/^\.SH COMMANDS/,/^\.SH OPTIONS/{/^\.TP$/{n;s/^\.B //p}}' "$page" | sort)
}

offers_of_bash() {
  # shellcheck source=/dev/null
  source "$root/tools/packaging/completions/ckpt-doctor.bash"
  read -ra COMP_WORDS <<<"$1"
  [[ $1 != *' ' ]] || COMP_WORDS+=("")
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
  _ckpt_doctor || return
  printf '%s\n' "${COMPREPLY[@]}"
}

offers_of_zsh() {
  local line
  mkdir -p ../zsh
  cp "$root/tools/packaging/completions/ckpt-doctor.zsh" ../zsh/_ckpt-doctor
  line=$(zsh -f "$root/tests/packaging/complete.zsh" "$PWD/../zsh" "$1")
  line=${line%,} # zsh appends one to an item of a list
  grep -o '[^ =]*' <<<"${line#"${1% *} "}"
}

completion_covers_the_help_in() {
  local offers=offers_of_$1 command flag
  PATH=$root/build:$PATH
  mkdir empty
  cd empty || return
  diff <(commands_of_help) <("$offers" 'ckpt-doctor ' | sort)
  for command in $(commands_of_help); do
    for flag in $("$offers" "ckpt-doctor $command --"); do
      echo "$flag" >>../offered
      does_go_with "$command" "$flag"
    done
  done
  diff <(flags_of_help) <(sort -u ../offered)
  diff <("$program" explain | sed -n '/^$/q; s/ .*//p' | sort) <("$offers" 'ckpt-doctor explain ' | sort)
  exits 0 "$offers" 'ckpt-doctor check --ignore lfs-pointer,stray-s'
  says lfs-pointer,stray-single-file
  exits 2 "$program" check --target '?'
  diff <(grep -o '[^ ,]*' <<<"${output#*choose from }" | sort) <("$offers" 'ckpt-doctor check --target ' | sort)
}

does_go_with() {
  output=$("$program" "$1" "$2" 1 2>&1) || true
  does_not_say 'does not go with'
}

trial the_man_page_has_an_entry_for_every_flag_and_command
trial completion_covers_the_help_in bash
trial completion_covers_the_help_in zsh
