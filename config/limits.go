package config

import "strings"

// Limits caps the I/O of a disk or a host. A zero field is no limit.
type Limits struct {
	IOPS int
	// Bandwidth is per second.
	Bandwidth Size
}

const noLimit = "none"

func parseIOPS(text string) (int, error) {
	if fold(text) == noLimit {
		return 0, nil
	}
	return between(1, 10_000_000)(text)
}

func parseBandwidth(text string) (Size, error) {
	if fold(text) == noLimit {
		return 0, nil
	}
	// At a lower rate, one command of the largest size would outlast a host's timeout.
	const least = 128 << 10
	text = strings.TrimSpace(text)
	return atLeast(least)(strings.TrimSuffix(strings.TrimSuffix(text, "/s"), "/S"))
}

func (l Limits) settings() []setting {
	return []setting{
		{"max_iops", words(l.IOPS, noLimit), false},
		{"max_bandwidth", words(l.Bandwidth, noLimit), false},
	}
}
