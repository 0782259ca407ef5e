package srptest

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/internal/host/initiator"
)

// Outcome is "good", sense data as "KEY/CODE" in hex, a status, or an error's text.
func Outcome(err error) string {
	failed, ok := errors.AsType[*initiator.StatusError](err)
	switch {
	case err == nil:
		return "good"
	case !ok:
		return err.Error()
	case failed.Sense.Key == initiator.NoSense:
		return failed.Status.String()
	}
	return fmt.Sprintf("%x/%04x", uint8(failed.Sense.Key), uint16(failed.Sense.Code))
}
