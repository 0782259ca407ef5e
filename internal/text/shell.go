package text

import "strings"

// ShellWord quotes text as one word of a shell command.
func ShellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
