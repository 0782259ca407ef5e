package follow

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func TestTheFirstDiskKeepsAName(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("data", "mine"))
	h.logIn(2, 3, h.disk("data", "mine")) // another gateway to the same disk
	h.wantLink("sd1a", "data")
	h.wantLink("sd2a", "data")

	// After a reboot, only a third target is up.
	h.drop(device{1, 0})
	h.drop(device{2, 0})
	h.must(os.RemoveAll(h.runDir))
	h.logIn(3, 4, h.disk("data", "theirs"))
	h.wantLink("sd3a", "")
	h.scan(1)
	h.wantLink("sd1a", "data")
	if report := h.rescanned(); len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0], "stays with "+h.wwid(device{1, 0})) {
		t.Errorf("the warnings are %q", report.Warnings)
	}

	// One gateway's new name for the disk does not free the name that the other gives it.
	h.show(1, h.disk("early", "mine"))
	h.wantLink("sd1a", "data")
	h.wantLink("sd3a", "")

	// Renaming the later one settles it.
	h.show(3, h.disk("logs", "theirs"))
	h.wantLink("sd3a", "logs")
}

func TestATargetMayReuseAName(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("data", "first"))
	h.wantLink("sd1a", "data")
	h.logIn(3, 4, h.disk("data", "theirs"))
	h.wantLink("sd3a", "")
	h.drop(device{1, 0})
	h.logIn(2, 2, h.disk("data", "second"))
	h.wantLink("sd2a", "data")
	h.wantLink("sd3a", "")
}

func TestADamagedTableGivesNoName(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("data", "mine"))
	for _, text := range []string{"{", `{"version":2,"content":[]}`} {
		h.put(h.stateDir, map[string]string{"names.json": text})
		if link, err := h.Link(t.Context(), "sd1a"); link != "" || err == nil || read(h.namesPath()) != text {
			t.Errorf("%s gave %q, %v", text, link, err)
		}
	}
}

var safeLink = regexp.MustCompile(`^([\pL\p{Nd}_:@+]|\\x[0-9a-f]{2})([\pL\p{Nd}_:@+.-]|\\x[0-9a-f]{2})*$`)

func FuzzEscapeName(f *testing.F) {
	for _, seed := range []string{"db-1.a", "..", "../../sda", "a b\nX=1", "$env{A}%k\"", "db-part1", `\x2d`, "\xff\x1b[2J", "größe\u202e", strings.Repeat("/", 61)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		link := escapeName(name)
		if link == "" && (name == "" || len(name) > 60) {
			return
		}
		// That the name can be had back shows that no two share a link.
		back, err := strconv.Unquote(`"` + link + `"`)
		if err != nil || back != name || !safeLink.MatchString(link) || partitionSuffix.MatchString(link) || len(link+"-part256") > 255 {
			t.Errorf("%q became %q", name, link)
		}
	})
}
