//go:build guest

package host

import (
	"strings"

	"github.com/srptd/srptd/tests/lab"
)

// Exit statuses of sg3_utils.
const (
	good          = 0
	notReady      = 2
	unitAttention = 6
	conflict      = 24
)

// send runs a program of sg3_utils on a path, again after each unit attention. It also repeats a reservation
// command that is not ready: a standby says so whenever a busy host has starved the active machine for seconds.
func (h *Host) send(path lab.Disk, command string) (output string, status int) {
	h.t.Helper()
	words := strings.Fields(strings.ReplaceAll(command, "PATH", path.Generic))
	lab.Eventually(h.t, "an answer to "+command, func() bool {
		output, status = lab.Try(h.t, words[0], words[1:]...)
		return status != unitAttention && (status != notReady || command == write)
	})
	return output, status
}

func (h *Host) want(want int, path lab.Disk, command string) string {
	h.t.Helper()
	output, status := h.send(path, command)
	if status != want {
		h.t.Fatalf("%s on %s: exit status %d, want %d\n%s", command, path.Generic, status, want, output)
	}
	return output
}

const (
	persist = "sg_persist --no-inquiry PATH "
	// WRITE (10) of block 0, which fio leaves alone.
	write = "sg_raw --send=512 --infile=/dev/zero PATH 2a 00 00 00 00 00 00 00 01 00"
)

// fence registers every path, without APTPL, and preempts the second initiator's key. multipathd
// has no reservation_key, so nothing would put back a registration that the target lost.
func (h *Host) fence() {
	h.t.Helper()
	for i := range h.paths {
		h.want(good, h.paths[i], persist+"--out --register-ignore --param-sark=a")
		h.want(good, h.fenced[i], persist+"--out --register-ignore --param-sark=b")
	}
	h.want(good, h.paths[0], persist+"--out --reserve --param-rk=a --prout-type=5")
	_, first := h.send(h.fenced[0], write)
	_, second := h.send(h.fenced[1], write)
	if first != good && second != good {
		h.t.Fatalf("before it is fenced, the second initiator's writes end with statuses %d and %d", first, second)
	}
	// If this has to be repeated, it may find the key gone and conflict. CheckFence sees what it did.
	h.send(h.paths[1], persist+"--out --preempt-abort --param-rk=a --param-sark=b --prout-type=5")
}

// CheckFence requires that only the host can write, through that machine, and that the other machine is no way around.
func (h *Host) CheckFence(active int) {
	h.t.Helper()
	standby := 1 - active
	h.want(good, h.paths[active], write)
	h.want(conflict, h.fenced[active], write)
	if output, status := h.send(h.fenced[standby], write); status != notReady && status != conflict {
		h.t.Fatalf("the fenced initiator's write to the standby: exit status %d\n%s", status, output)
	}
	h.want(conflict, h.fenced[standby], persist+"--out --preempt --param-rk=b --param-sark=a --prout-type=5")
	for _, path := range h.paths {
		keys := h.want(good, path, persist+"--in --read-keys")
		if !strings.Contains(keys, " 2 registered reservation keys") || !strings.HasSuffix(keys, "0xa\n    0xa") {
			h.t.Fatalf("want the host's key twice, and no other:\n%s", keys)
		}
	}
}
