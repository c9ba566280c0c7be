# Completion for diabolo, in bash, and in zsh after bashcompinit. Commands and options come from its own help.
_diabolo() {
    local word=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[1]} choices=
    if ((COMP_CWORD == 1)); then
        choices="--help --version $("${COMP_WORDS[0]}" --help | sed -nE 's/^  ([a-z]+)  .*/\1/p')"
    elif [[ $word == -* ]]; then
        choices=$("${COMP_WORDS[0]}" "$command" --help 2>/dev/null | sed -nE 's/^ {2,6}(-., )?(--[a-z-]+).*/\2/p')
    fi
    # With no choices, the shell completes file names.
    COMPREPLY=($(compgen -W "$choices" -- "$word"))
}
complete -o default -F _diabolo diabolo
