package config

import (
	"path/filepath"
	"regexp"
)

// numberedNode matches the names that the kernel hands out in the order in which it finds devices.
var numberedNode = regexp.MustCompile(`^/dev/((sg|sch|sr|scd)\d+|n?st\d+[lma]?|bsg/.*|char/.*|block/.*)$`)

// checkPassthrough refuses a path that may lead to another device after the next boot.
func (l *loader) checkPassthrough(v value, d *Disk) {
	if d.Type == TypePassthrough && numberedNode.MatchString(filepath.Clean(d.Path)) {
		l.addf(keyPos(v, "path"), "path: the kernel may give %q to another device at the next boot; "+
			"use one of the links that `udevadm info --query=symlink --root` prints for it, such as /dev/tape/by-id/...", d.Path)
	}
}
