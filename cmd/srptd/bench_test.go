package main

import (
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/host/probe"
)

func TestBenchReadsItsFlags(t *testing.T) {
	for _, c := range []struct {
		pattern, size, extension string
		bytes                    int
		problem                  string
	}{
		{"Read", "4096", "0X1F", 4096, ""},
		{"randread", "64k", "1f", 64 << 10, ""},
		{"read", "4kB", "", 0, "--block-size"},
		{"read", "4k", "x", 0, "--initiator-ext"},
		{"WRITE", "4k", "", 0, "--destroy-data"},
	} {
		flags := benchFlags{probeFlags: probeFlags{timeout: 1}, pattern: c.pattern, blockSize: c.size, extension: c.extension}
		flags.job.Depth, flags.job.Channels, flags.job.Duration = 1, 1, 1
		var target probe.Options
		err := flags.complete(&target)
		if c.problem == "" && (err != nil || flags.job.BlockSize != c.bytes || target.Line.InitiatorExt != 0x1f) ||
			c.problem != "" && (err == nil || !strings.Contains(err.Error(), c.problem)) {
			t.Errorf("%+v gave %+v, %v", c, flags.job, err)
		}
	}
}
