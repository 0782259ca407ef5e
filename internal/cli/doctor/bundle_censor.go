package doctor

import (
	"regexp"
	"strings"

	"github.com/srptd/srptd/internal/text"
)

const removed = "[removed]"

// A censor takes secrets out of text. srptd has no setting for a secret and logs
// none on purpose, but it quotes what an operator wrote in the wrong place, and
// what Ceph's libraries say.
// Of each match of a pattern it keeps the first group, and removes the rest.
type censor []*regexp.Regexp

var secrets = censor{
	// A Ceph key, also one that has been cut short.
	regexp.MustCompile(`()AQ[A-Za-z0-9+/]{14,}=*`),
	// The value of anything that is named like a secret, bare or in quotes. A P_Key is none.
	regexp.MustCompile(`(?i)((?:\bkey|(?:[^p\W]|\wp)[_-]key|secret|passw(?:or)?d|passphrase|token)\\*"?\s*[=:]\s*)` +
		`(?:\\+"[^"]*"|"[^"]*"|'[^']*'|[^\s"]+)`),
	// The user and password in a URL.
	regexp.MustCompile(`(://)[^\s/@]+@`),
}

func newCensor(subject Subject) censor {
	// A message about a line of the configuration can quote that line, so only its place is kept.
	files := `/[^\s:]*|\.toml`
	if subject.File != "" {
		files += "|" + regexp.QuoteMeta(subject.File)
	}
	c := append(censor{regexp.MustCompile(`((?:` + files + `):\d+: ).*`)}, secrets...)
	if subject.Daemon == nil {
		return c
	}
	for _, disk := range subject.Daemon.Disks {
		for _, r := range disk.Registrations {
			// A short key cannot be told from other numbers.
			if digits := strings.TrimPrefix(r.Key, "0x"); len(digits) >= 8 {
				c = append(c, regexp.MustCompile(`(?i)()\b(?:0x)?0*`+regexp.QuoteMeta(digits)+`\b`))
			}
		}
	}
	return c
}

// clean also escapes whatever a terminal would act on.
func (c censor) clean(bundle string) string {
	var out strings.Builder
	for line := range strings.Lines(bundle) {
		line = strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    ")
		for _, rule := range c {
			line = rule.ReplaceAllString(line, "${1}"+removed)
		}
		out.WriteString(text.Printable(line) + "\n")
	}
	return out.String()
}

var (
	logEntry   = regexp.MustCompile(`\blevel=\w+ |"level":"`)
	memoryWord = regexp.MustCompile(`([^+])\b0x[0-9a-f]+`)
)

// withoutMemory removes the arguments and registers from a crash's trace in the
// log, since they can be a reservation key or bytes of a disk.
func withoutMemory(log string) string {
	var out strings.Builder
	for line := range strings.Lines(log) {
		if !logEntry.MatchString(line) {
			line = memoryWord.ReplaceAllString(line, "${1}_")
		}
		out.WriteString(line)
	}
	return out.String()
}
