package figure

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// Choice says which figures a run takes, and how long it spends on each.
type Choice struct {
	rows, pairs, jobs pattern
	Scale             float64
}

// HostPrefix sets the flags apart in packages that have other tests.
const HostPrefix = "bench."

// Flags declares -rows, -pairs, -jobs and -scale, with a prefix before each name.
func Flags(set *flag.FlagSet, prefix string) *Choice {
	c := &Choice{Scale: 1}
	set.Var(&c.rows, prefix+"rows", "measure the rows whose whole name matches this `regexp` (default: all)")
	set.Var(&c.pairs, prefix+"pairs", "as -rows, among the rows of the guest")
	set.Var(&c.jobs, prefix+"jobs", "run the jobs whose name contains this `regexp` (default: all)")
	set.Func(prefix+"scale", "multiply every count and duration by this `factor` (default 1)", func(text string) (err error) {
		c.Scale, err = strconv.ParseFloat(text, 64)
		if err != nil || !(c.Scale > 0 && c.Scale <= 1000) {
			return errors.New("give a number above 0 and up to 1000")
		}
		return nil
	})
	return c
}

// Args are the flags that make the same choice.
func (c *Choice) Args(prefix string) []string {
	p := "-" + prefix
	return []string{p + "rows=" + c.rows.text, p + "pairs=" + c.pairs.text, p + "jobs=" + c.jobs.text, fmt.Sprint(p, "scale=", c.Scale)}
}

// Row reports whether a row is chosen.
func (c *Choice) Row(name string) bool {
	if c.rows.text == "" && c.pairs.text == "" {
		return true
	}
	return c.rows.whole(name) || c.pairs.whole(name) && Rows()[Index(name)].Place == Guest
}

// Job reports whether a job of a chosen row is chosen.
func (c *Choice) Job(name string) bool { return c.jobs.text == "" || c.jobs.part.MatchString(name) }

// Count scales n, but not below least.
func (c *Choice) Count(n, least int) int { return max(int(float64(n)*c.Scale), least) }

type pattern struct {
	text      string
	part, all *regexp.Regexp
}

func (p *pattern) String() string { return p.text }

func (p *pattern) Set(text string) (err error) {
	p.text = text
	p.part, err = regexp.Compile(text)
	if err == nil {
		p.all, err = regexp.Compile("^(?:" + text + ")$")
	}
	return err
}

func (p *pattern) whole(name string) bool { return p.text != "" && p.all.MatchString(name) }

// Alternate measures two sides in turn, each first in every other round, so that
// a disturbance meets both. It returns the round whose ratio is the median.
func Alternate(rounds int, subject, peer func() float64) (value, peerValue float64) {
	results := make([]Figure, rounds)
	for i := range results {
		if r := &results[i]; i%2 == 0 {
			r.Value, r.Peer = subject(), peer()
		} else {
			r.Peer, r.Value = peer(), subject()
		}
	}
	slices.SortFunc(results, func(a, b Figure) int { return cmp.Compare(a.Result(), b.Result()) })
	return results[rounds/2].Value, results[rounds/2].Peer
}
