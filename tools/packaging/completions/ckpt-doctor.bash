# bash completion for ckpt-doctor

_ckpt_doctor_rules() { "${COMP_WORDS[0]}" explain 2>/dev/null | sed -n '/^$/q; s/ .*//p'; }

# Completes the last item of a comma-separated list from the given words.
_ckpt_doctor_offer() {
  local word=$1 last=${1##*,}
  mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -P "${word%"$last"}" -W "$2" -- "$last")
}

_ckpt_doctor() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local commands="check merge undo clean explain inspect diff" command="" word flags formats="text json"
  local loaders="transformers4.39 transformers4 transformers5 peft diffusers vllm llama.cpp mergekit mergekit-lazy"
  COMPREPLY=()
  # bash splits --flag=value into three words.
  if [[ $current == = ]]; then
    current=""
  elif [[ $previous == = ]]; then
    previous=${COMP_WORDS[COMP_CWORD - 2]}
  fi
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ " $commands " == *" $word "* ]]; then command=$word && break; fi
  done
  case $command in
    merge) flags="--base --output --dtype --max-shard-size --target --ignore --jobs --format --with-text --quiet --verbose" ;;
    undo) flags="--recursive" ;;
    clean) flags="--recursive --yes --jobs" ;;
    explain) flags="--format" formats="text json markdown man" ;;
    inspect) flags="--chat --format --jobs" ;;
    diff) flags="--format --jobs" ;;
    *)
      flags="--fix --unsafe-fixes --keep --keep-tied --recursive --dry-run --output --dtype --deep --target --select
        --max-shard-size --base --upload-to --ignore --strict --staged --jobs --format --with-text --version
        --run --python --run-text --source --quiet --verbose"
      formats="text json sarif github"
      ;;
  esac

  case $previous in
    --format) _ckpt_doctor_offer "$current" "$formats" ;;
    --dtype) _ckpt_doctor_offer "$current" "float32 bfloat16 float16" ;;
    --max-shard-size) _ckpt_doctor_offer "$current" "500MB 2GB 5GB 50GB" ;;
    --target) _ckpt_doctor_offer "$current" "$loaders" ;;
    --select | --ignore) _ckpt_doctor_offer "$current" "$(_ckpt_doctor_rules)" ;;
    --jobs | --upload-to) ;;
    *)
      if [[ $current == -* ]]; then
        _ckpt_doctor_offer "$current" "$flags --help"
      elif [[ $command == explain ]]; then
        _ckpt_doctor_offer "$current" "$(_ckpt_doctor_rules)"
      elif ((COMP_CWORD == 1)) && _ckpt_doctor_offer "$current" "$commands" && ((${#COMPREPLY[@]})); then
        compopt -o filenames 2>/dev/null
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$current")
      else
        compopt -o default 2>/dev/null
      fi
      ;;
  esac
  return 0
}

complete -F _ckpt_doctor ckpt-doctor
