package netlink

import (
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

// script is a socket whose reads end with these errors in turn. A nil one brings a message.
type script []error

func (s *script) Read(p []byte) (int, error) {
	err := (*s)[0]
	*s = (*s)[1:]
	if err != nil {
		return 0, &os.PathError{Op: "read", Path: "netlink", Err: err}
	}
	return copy(p, "event"), nil
}

func TestWatchReportsLossesAndOutlastsErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, got := time.Now(), ""
		Watch(&script{nil, unix.ENOBUFS, unix.EIO, nil, os.ErrClosed}, func(message []byte) {
			got += fmt.Sprintf("%q lost=%t at %s; ", message, message == nil, time.Since(start))
		})
		if want := `"event" lost=false at 0s; "" lost=true at 0s; "" lost=true at 0s; "event" lost=false at 1s; `; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}
