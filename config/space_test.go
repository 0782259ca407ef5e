package config

import "testing"

func TestSpaceThreshold(t *testing.T) {
	for text, want := range map[string]int{"": 85, "space_threshold = 90": 90, "space_threshold = '70%'": 70, "space_threshold = 'Off'": 0} {
		if got := mustParse(t, text).SpaceThreshold; got != want {
			t.Errorf("%q gives %d, want %d", text, got, want)
		}
	}
	for _, text := range []string{"0.85", "1", "100", "-85", "%", "10GiB"} {
		if got, err := parseSpaceThreshold(text); err == nil {
			t.Errorf("%q gives %d", text, got)
		}
	}
}
