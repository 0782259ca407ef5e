package daemon_test

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/testing/self"
)

// victim returns a command that runs the named case of a test on the rig's directory, and kills itself at a step.
func (r *rig) victim(test, name string, step int) *exec.Cmd {
	words := self.Command("-test.run=^" + test + "$")
	victim := exec.CommandContext(r.ctx, words[0], words[1:]...)
	victim.Env = append(os.Environ(), "SRPTD_TEST_VICTIM_DIR="+r.dir, "SRPTD_TEST_VICTIM_CASE="+name, fmt.Sprint("SRPTD_TEST_VICTIM_STEP=", step))
	return victim
}

// killedOperations act on what furnish makes. Moves have TestMoveKilledAtEachStep.
var killedOperations = map[string]func(*rig) error{
	"create": func(r *rig) error {
		return errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "n", Pool: "p", Size: mib}))
	},
	"create at a path": func(r *rig) error {
		return errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "n", Path: r.path("raw.img")}))
	},
	"clone": func(r *rig) error {
		return errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "n", Pool: "p", From: "a@old", Size: 3 * mib}))
	},
	"resize":          func(r *rig) error { return errOf(r.api().ResizeDisk(r.ctx, operator, "m", 2*mib)) },
	"delete":          func(r *rig) error { return errOf(r.api().DeleteDisk(r.ctx, operator, "a", true)) },
	"map":             func(r *rig) error { return errOf(r.api().Map(r.ctx, operator, api.CreateMap{Disk: "a", Host: "h1"})) },
	"unmap":           func(r *rig) error { return errOf(r.api().Unmap(r.ctx, operator, "m", "h1")) },
	"snapshots":       func(r *rig) error { return errOf(r.trySnapshot(operator, "a@t", "m@t")) },
	"delete snapshot": func(r *rig) error { return r.deleteSnapshot("a@old") },
	"rollback":        func(r *rig) error { return r.rollback("a@old") },
	"whole stream":    func(r *rig) error { return errOf(r.tryImport("n", r.read("whole"))) },
	"increment":       func(r *rig) error { return errOf(r.tryImport("b", r.read("increment"))) },
	"image": func(r *rig) error {
		return errOf(r.api().Import(r.ctx, operator, api.Import{Name: "n", Pool: "p", Image: r.path("raw.img")}, nil))
	},
}

func (r *rig) read(name string) []byte {
	r.Helper()
	data, err := os.ReadFile(r.path(name))
	r.must(err)
	return data
}

// furnish starts afresh with a@old, its copy b@old, a larger a@new, and a mapped disk m. It returns their WWIDs.
func (r *rig) furnish() (wwids map[string]string) {
	r.stop()
	r.must(os.RemoveAll(r.path("state")))
	r.must(os.RemoveAll(r.path("pool")))
	r.must(os.Mkdir(r.path("pool"), 0o700))
	r.startCopying()
	r.create("a")
	r.scribble("a", 0, 8192, 1)
	r.snapshot("a@old")
	whole := r.export("a@old", "")
	r.mustImport("b", whole)
	r.must(errOf(r.api().ResizeDisk(r.ctx, operator, "a", 2*mib)))
	r.scribble("a", 4096, mib, 2)
	r.snapshot("a@new")
	r.create("m")
	r.mapDisk("m", "h1")
	for name, data := range map[string][]byte{"whole": whole, "increment": r.export("a@new", "old"), "raw.img": bytes.Repeat([]byte{3}, mib)} {
		r.must(os.WriteFile(r.path(name), data, 0o600))
	}
	return map[string]string{"a": r.managed("a").WWID, "b": r.managed("b").WWID, "m": r.managed("m").WWID}
}

// world describes every disk, once no operation is unfinished and the pool agrees with the catalog.
func (r *rig) world(wwids map[string]string) (text string) {
	r.Helper()
	r.await("the records to have no intents", func() bool {
		files, _ := filepath.Glob(r.path("state/catalog/*.entry"))
		var all []byte
		for _, file := range files {
			record, _ := os.ReadFile(file)
			all = append(all, record...)
		}
		return !bytes.Contains(all, []byte(`"intent"`))
	})
	r.must(errOf(r.api().DeleteHost(r.ctx, operator, "none"))) // It waits for the change that wrote the last record.
	r.agree()
	disks, err := r.api().Disks(r.ctx, operator)
	r.must(err)
	for _, d := range disks {
		text += fmt.Sprintln(d.Name, d.Size, crc32.ChecksumIEEE(r.contents(d.Name)), d.Maps, d.WWID == wwids[d.Name])
	}
	return text + r.snapshots() + r.problems()
}

// TestOperationVictim is the process that TestOperationsKilledAtEachStep starts. It kills itself at one step.
func TestOperationVictim(t *testing.T) {
	dir, operation := os.Getenv("SRPTD_TEST_VICTIM_DIR"), killedOperations[os.Getenv("SRPTD_TEST_VICTIM_CASE")]
	if dir == "" {
		t.Skip("another test runs it")
	}
	last, _ := strconv.Atoi(os.Getenv("SRPTD_TEST_VICTIM_STEP"))
	r := &rig{T: t, ctx: t.Context(), dir: dir, client: admin.NewClient(filepath.Join(dir, "admin.sock"))}
	var steps atomic.Int32
	step := func(description string) {
		if int(steps.Add(1)) == last {
			fmt.Println("killed before:", description)
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	}
	r.startCopying(func(opts *daemon.Options) { opts.Step = step })
	r.must(operation(r))
	fmt.Println("answered")
	step("the next command")
	t.Fatal("there is no such step")
}

func TestOperationsKilledAtEachStep(t *testing.T) {
	for name, operation := range killedOperations {
		t.Run(name, func(t *testing.T) {
			r := newPoolRig(t, hostTable("h1", "192.0.2.11", ""))
			r.ctx = t.Context()
			wwids := r.furnish()
			before := r.world(wwids)
			r.must(operation(r))
			after := r.world(wwids)
			if after == before {
				t.Fatalf("it changes nothing of %s", before)
			}
			for step, answered, dirty := 1, false, true; !answered; step++ {
				if dirty {
					wwids = r.furnish()
				}
				r.stop()
				victim := r.victim("TestOperationVictim", name, step)
				output, _ := victim.Output()
				_, where, killed := strings.Cut(string(output), "killed before:")
				if !killed {
					t.Fatalf("at step %d: %s", step, output)
				}
				answered = strings.Contains(string(output), "answered\n")
				now := r.start().world(wwids)
				if now != after && (answered || now != before) {
					t.Fatalf("a kill before%s has left\n%s\nwhich is not\n%s\nor, unless it was answered,\n%s", where, now, after, before)
				}
				dirty = now == after // One that was undone is repeated by the next victim.
				if dirty {
					r.must(operation(r))
					r.equal("after a repeat, the world", r.world(wwids), after)
				}
			}
		})
	}
}
