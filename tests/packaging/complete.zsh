# zsh -f complete.zsh FOLDER LINE: prints LINE with everything that Tab offers, by the completions in FOLDER,
# which also takes this script's own files.
# Completion only runs in the line editor, so a second shell is driven through a terminal.
zmodload zsh/zpty
export folder=$1 answer=$1/answer ZDOTDIR=$1
cat >$ZDOTDIR/.zshrc <<'END'
fpath=($folder $fpath)
autoload -U compinit && compinit -u
insert_all() { compstate[insert]=all }
report() {
  comppostfuncs=(insert_all)
  zle complete-word
  print -r -- $BUFFER >$answer
  exit
}
zle -N report
bindkey '^I' report
print ready
END
rm -f $answer
zpty shell timeout --foreground 20 zsh -d -i
zpty -r shell line '*ready*'
zpty -wn shell $2$'\t'
while zpty -r shell line; do :; done
cat $answer
