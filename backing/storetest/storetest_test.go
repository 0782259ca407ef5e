package storetest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/storetest"
	"github.com/srptd/srptd/internal/testing/self"
)

const mistakeVariable = "STORETEST_MISTAKE"

// embedder has lost the optional abilities of the store inside.
type embedder struct{ backing.Store }

// shifter moves data, so it must not be Verbatim.
type shifter struct{ backing.Wrapper }

func (s shifter) Submit(q *backing.Queue, r *backing.Request) bool {
	const shift = 4096
	inner := &backing.Request{Op: r.Op, Offset: r.Offset + shift, Length: r.Length, Data: r.Data}
	inner.Done = func() {
		r.Err = inner.Err
		r.Done()
	}
	done := s.Wrapper.Submit(q, inner)
	if done {
		r.Err = inner.Err
	}
	return done
}

// The suite must fail here, so it runs in a process of its own.
func TestSuiteFindsMistakenWrappers(t *testing.T) {
	mistakes := map[string]struct {
		wrap      func(backing.Store) backing.Store
		complaint string
	}{
		"Grow":       {func(s backing.Store) backing.Store { return embedder{s} }, "has no way to grow"},
		"CopyOrigin": {func(s backing.Store) backing.Store { return shifter{backing.Wrapper{Store: s, Verbatim: true}} }, "is not Verbatim"},
	}
	if mistake, ok := mistakes[os.Getenv(mistakeVariable)]; ok {
		storetest.Run(t, storetest.Subject{Grows: true, Open: func(t *testing.T, size int64) backing.Store {
			s, err := backing.Open(filepath.Join(t.TempDir(), "disk"), backing.Options{CreateSize: size})
			if err != nil {
				t.Fatal(err)
			}
			return mistake.wrap(s)
		}})
		return
	}
	for name, mistake := range mistakes {
		words := self.Command("-test.run=" + t.Name() + "/workers/" + name)
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Env = append(os.Environ(), mistakeVariable+"="+name)
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), mistake.complaint) {
			t.Errorf("%s: the suite gave %v:\n%s", name, err, out)
		}
	}
}
