package main

import (
	"bufio"
	"io"
	"strings"
	"testing"
)

func TestTracePrintsCommandsLossesAndItsEnd(t *testing.T) {
	const lines = `{"time_ns":1,"begun":true}
{"time_ns":2,"host":"db\u001b1","disk":"d","cdb":"KAAAAAAJAAABAA==","status":2,"sense":200960,"latency_ns":1500000}
{"time_ns":3,"lost":12}
`
	const end = `{"time_ns":4,"end":"srptd is stopping"}` + "\n"
	for _, c := range []struct {
		asJSON     bool
		input, why string
		want       []string
	}{
		{false, lines + end, "srptd is stopping", []string{
			`db\x1b1`, "1.500ms", "READ(10) lba=9 blocks=1", "MEDIUM ERROR: unrecovered read error (03/11/00)", "lost 12 commands",
		}},
		{true, lines + end, "srptd is stopping", []string{
			`"cdb":"28000000000900000100"`, `"sense_code":"03/11/00"`, `"latency_seconds":0.0015`, `"lost":12}`, `"end":"srptd is stopping"}`,
		}},
		{false, lines + `{"time_ns":4,"ho`, "may be missing", []string{"lost 12"}},
		{false, lines + "rubbish\n", "cannot understand", []string{"lost 12"}},
	} {
		var out strings.Builder
		err := tracePrinter{bufio.NewWriter(&out), io.Discard, c.asJSON}.print(strings.NewReader(c.input))
		if err == nil || !strings.Contains(err.Error(), c.why) {
			t.Errorf("it ends with %v, want %q", err, c.why)
		}
		for _, part := range c.want {
			if !strings.Contains(out.String(), part) {
				t.Errorf("no %q in\n%s", part, &out)
			}
		}
	}
}
