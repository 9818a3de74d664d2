#compdef ckpt-doctor

local program=$words[1] command=${words[2,CURRENT-1][(r)(check|merge|undo|clean|explain|inspect|diff)]}
local context state state_descr line
local -A opt_args
local -a specs rules
local -a loaders=(transformers4.39 transformers4 transformers5 peft diffusers vllm llama.cpp mergekit mergekit-lazy)
local jobs_flag='--jobs=[threads]:count:' recursive='--recursive[also nested checkpoints]'
local -a shared=(
  '--base=[the model to compare with, to merge into, or to complete a copy from]:folder:_files -/'
  '--output=[write the result there]:folder:_files -/'
  '--dtype=[cast the weights that are written]:dtype:(float32 bfloat16 float16)'
  '--max-shard-size=[the largest weight file to write]:size:(500MB 2GB 5GB 50GB)'
  "*--target=[more loaders that must work]:loader:_sequence compadd - $loaders"
  '*--ignore=[do not report these rules]:rule:->rules'
  '(-v --verbose)'{-q,--quiet}'[print only errors and warnings]'
  '(-q --quiet)'{-v,--verbose}'[print everything]'
  '--with-text[add the text report to the JSON one]'
)

case $command in
  merge) specs=($shared $jobs_flag '--format=[output format]:format:(text json)' '2:adapter:_files -/') ;;
  undo) specs=($recursive '2:checkpoint:_files') ;;
  clean) specs=($recursive $jobs_flag '--yes[do not ask]' '2:checkpoint:_files') ;;
  explain) specs=('--format=[output format]:format:(text json markdown man)' '2:rule:->rule') ;;
  inspect) specs=($jobs_flag '--chat[show the prompts of the chat template]' '--format=[output format]:format:(text json)' '*:path:_files') ;;
  diff) specs=($jobs_flag '--format=[output format]:format:(text json)' '*:path:_files') ;;
  *)
    specs=(
      $recursive $jobs_flag $shared
      '(--staged)--fix[apply safe repairs; the originals are kept]'
      '--unsafe-fixes[also apply repairs that rest on a stated guess]'
      '--keep=[of rival weight sets, keep the one with this file]:file:_files'
      '--keep-tied[store every name of a tie]'
      '--dry-run[show the plan and the space it needs; write nothing]'
      '--upload-to=[judge a repository as an upload would leave it]:address:'
      '--source=[the model or adapter that it was made of]:path:_files'
      '--deep[also read every value]'
      '--run[also load the model and run it]'
      '*--python=[the Python to run it in]:program:_files'
      '--run-text=[text that the model should know]:file:_files'
      '*--select=[report only these rules]:rule:->rules'
      '--strict[warnings fail too]'
      '(--fix)--staged[judge what git is about to commit]'
      '--format=[output format]:format:(text json sarif github)'
      '(- *)'{-V,--version}'[show the version]'
      '*:path:_files'
    )
    ;;
esac

_arguments -S $specs '(- *)'{-h,--help}'[show the help]' '1:command or path:->first' && return

[[ $state == rule* ]] && rules=(${${(M)${(f)"$(_call_program rules $program explain)"}:#[a-z-]##  *}%% *})
case $state in
  first) _alternative 'commands:command:(check merge undo clean explain inspect diff)' 'files:path:_files' ;;
  rule) compadd -a rules ;;
  rules) _sequence compadd - $rules ;;
esac
