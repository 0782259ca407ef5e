//go:build guest

package host

import (
	"testing"
	"time"
)

// Patience bounds a wait. It covers a machine's reboot and its return to the cluster, on a busy host.
const Patience = 10 * time.Minute

// Await is lab.Eventually for longer waits. It asks less often, since guests share the processors.
func Await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
