package ledger

import "fmt"

// String says what would happen.
func (c Clash) String() string {
	return fmt.Sprintf("LUN %d of host %s would pass from %s to disk %s, and the host may still write to it as the old one", c.LUN, c.Host, c.old(), c.New)
}

// Withheld says what has been done about it, and how to go on.
func (c Clash) Withheld() string {
	return fmt.Sprintf("host %s is not shown disk %s, because it may still hold LUN %d as %s; "+
		"use another LUN, or delete the old device on the host and run `srptd reload --force`", c.Host, c.New, c.LUN, c.old())
}

func (c Clash) old() string {
	if c.Old == c.New {
		return "an earlier disk of that name (other data, or another block size)"
	}
	return "disk " + c.Old
}
