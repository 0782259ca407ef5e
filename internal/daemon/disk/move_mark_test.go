package disk_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
)

func TestOnlyTheImageThatHoldsADiskLacksAMark(t *testing.T) {
	const i, j = "rbd:pool/i", "rbd:pool/j"
	r := newRig(t)
	r.must(r.move(disk.MoveRequest{Path: i}))
	expect := func(when, want string) {
		t.Helper()
		if got := fmt.Sprint(r.image("i").elsewhere.Load(), "|", r.image("j").elsewhere.Load()); got != want {
			t.Errorf("%s the marks are %q, want %q", when, got, want)
		}
	}
	before := func(step string, f func()) disk.MoveRequest {
		return disk.MoveRequest{Path: j, Step: func(now string) {
			if now == step {
				f()
			}
		}}
	}

	r.failsWith(r.move(before("catch up", func() { _ = os.Truncate(r.path("j"), 2*diskSize) })), "size has changed")
	expect("after a failure", "|"+i)
	r.must(os.Remove(r.path("j")))
	r.must(r.move(before("commit", func() { expect("at the commit", j+"|"+i) })))
	expect("after the move", j+"|")
	r.must(r.move(disk.MoveRequest{Path: r.path("b")}))
	expect("after the next", j+"|"+r.path("b"))
}

func TestAFileThatAppearsAtTheLastMomentIsNotTheMoves(t *testing.T) {
	r := newRig(t)
	err := r.move(disk.MoveRequest{
		Path: r.path("b"), Overwrite: true,
		Making: func() error { return os.WriteFile(r.path("b"), sector.Fill(7, diskBlocks), 0o600) },
		Opened: func(_ state.Store, made bool) error {
			if made {
				t.Error("the move says that it has made the file, which would be deleted")
			}
			return nil
		},
	})
	r.failsWith(err, "not blank")
}
