package config

import (
	"strings"
	"testing"
)

func TestTypeOfService(t *testing.T) {
	for text, want := range map[string]int{"106": 106, "Host": 0, "96": 96} {
		if got, err := parseTypeOfService(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{"107": "DSCP 26 with ECN is 106", "256": "4 times", "0": `"host"`, "af31": "4 times"} {
		if _, err := parseTypeOfService(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
