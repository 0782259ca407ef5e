package pagecache

import "testing"

func TestWhereNowaitStartsNoIO(t *testing.T) {
	for release, want := range map[string]bool{
		"4.19.0-27-amd64": false, "5.8.18": false, "5.9.0": true, "5.14.0-503.el9.x86_64": true,
		"6.1.0-28-amd64": true, "6.11.11": true, "6.12.9+bpo-amd64": false, "7.0": false, "": false,
	} {
		if got := nowaitStartsNoIO(release); got != want {
			t.Errorf("Linux %q: %v, want %v", release, got, want)
		}
	}
}
