package space_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/space"
)

// fake is a pool of 100 GiB that fills, fails or hangs on demand.
type fake struct {
	mu    sync.Mutex
	now   pool.Space
	err   error
	delay time.Duration
	hang  chan struct{}
	looks int
}

func (f *fake) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fake) lookCount() (looks int) {
	f.set(func() { looks = f.looks })
	return looks
}

func (f *fake) fill(percent, promised int64) {
	f.set(func() {
		f.now = pool.Space{Allocated: percent << 30, Free: (100 - percent) << 30, Promised: promised << 30}
	})
}

func (f *fake) measure(context.Context) (pool.Space, error) {
	f.mu.Lock()
	f.looks++
	now, err, delay, hang := f.now, f.err, f.delay, f.hang
	f.mu.Unlock()
	time.Sleep(delay)
	if hang != nil {
		<-hang
	}
	return now, err
}

// rig is a running watcher, on a clock that only sleeping moves.
type rig struct {
	*testing.T
	*space.Watcher
	pools  []*fake
	logged *logtest.Hook

	mu   sync.Mutex
	plan space.Plan
}

func watch(t *testing.T, paths []string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		log := logrus.New()
		log.SetOutput(io.Discard)
		r := &rig{T: t, logged: logtest.NewLocal(log), plan: space.Plan{Threshold: 85}}
		for i, path := range paths {
			spec, err := pool.ParseSpec(path)
			if err != nil {
				t.Fatal(err)
			}
			r.pools = append(r.pools, &fake{})
			r.pools[i].fill(10, 500)
			r.plan.Places = append(r.plan.Places, space.Pool(fmt.Sprint("p", i), spec, r.pools[i].measure, nil))
		}
		r.Watcher = space.New(t.Context(), log, func() space.Plan {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.plan
		})
		go r.Watcher.Run()
		synctest.Wait()
		test(r)
	})
}

func (r *rig) replan(change func(*space.Plan)) {
	r.mu.Lock()
	change(&r.plan)
	r.mu.Unlock()
	r.Follow()
}

// after returns the status of the first pool once some time has passed.
func (r *rig) after(wait time.Duration) admin.Space {
	time.Sleep(wait)
	synctest.Wait()
	return r.Status()[0]
}

func (r *rig) wantLog(want ...string) {
	r.Helper()
	var got []string
	for _, entry := range r.logged.AllEntries() {
		got = append(got, entry.Message)
	}
	if !slices.Equal(got, want) {
		r.Errorf("logged %q, want %q", got, want)
	}
}

func (r *rig) wantProblem(s admin.Space, parts ...string) {
	r.Helper()
	if len(parts) == 0 && s.Problem != "" || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(s.Problem, part) }) {
		r.Errorf("the problem is %q, want %q", s.Problem, parts)
	}
}

const aRound = 12 * time.Second

func TestAPoolThatHoversWarnsOnce(t *testing.T) {
	watch(t, []string{"lvm:vg/thin"}, func(r *rig) {
		for _, step := range []struct {
			percent int64
			low     bool
		}{{84, false}, {85, true}, {83, true}, {86, true}, {82, true}, {81, false}, {84, false}, {90, true}} {
			r.pools[0].fill(step.percent, 1)
			if s := r.after(aRound); s.Low != step.low || s.Low != (s.Problem != "") || s.Allocated != step.percent<<30 {
				r.Errorf("at %d%%: %+v", step.percent, s)
			}
		}
		r.wantProblem(r.Status()[0], "90% full, with 10 GiB free and 1 GiB promised", "lvextend", "less than 82%")
		r.wantLog("space is low", "space is no longer low", "space is low")
	})
}

func TestMetadataCounts(t *testing.T) {
	watch(t, []string{"lvm:vg/thin"}, func(r *rig) {
		p := r.pools[0]
		p.set(func() { p.now.MetadataUsed = 0.9 })
		s := r.after(aRound)
		r.wantProblem(s, "metadata is 90% full", "--poolmetadatasize")
		if !s.Low || strings.Contains(s.Problem, "fstrim") {
			r.Errorf("%+v", s)
		}
	})
}

func TestAFileSystemIsLowOnlyIfItsDisksCanFillIt(t *testing.T) {
	watch(t, []string{"/srv/pool"}, func(r *rig) {
		r.pools[0].fill(90, 10)
		r.wantProblem(r.after(aRound))
		for _, promised := range []int64{11, 10} {
			r.pools[0].fill(90, promised)
			r.wantProblem(r.after(aRound), "grow its file system")
		}
		r.pools[0].fill(90, 9)
		r.wantProblem(r.after(aRound))
	})
}

func TestANewThresholdAppliesAtOnce(t *testing.T) {
	watch(t, []string{"zfs:tank/srp"}, func(r *rig) {
		r.pools[0].fill(88, 500)
		r.after(aRound)
		for _, threshold := range []int{89, 50, 0, 88} {
			r.replan(func(p *space.Plan) { p.Threshold = threshold })
			if s := r.Status()[0]; s.Low != (threshold == 50 || threshold == 88) {
				r.Errorf("with %d: %+v", threshold, s)
			}
		}
	})
}

func TestAHungPoolHoldsUpNothing(t *testing.T) {
	watch(t, []string{"lvm:vg/thin", "rbd:disks"}, func(r *rig) {
		hung, healthy, heal := r.pools[0], r.pools[1], make(chan struct{})
		hung.set(func() { hung.hang = heal })
		healthy.fill(95, 500)
		s := r.after(time.Hour)
		r.wantProblem(s, "for 59m48s", "figures are 1h0m0s old")
		if s.Age != 3600 || s.Allocated != 10<<30 || hung.lookCount() != 2 || !r.Status()[1].Low {
			r.Errorf("after %d looks: %+v", hung.lookCount(), r.Status())
		}

		healthy.fill(20, 500)
		began := time.Now()
		r.Refresh(r.Context())
		if time.Since(began) != 0 || r.Status()[1].Allocated != 20<<30 {
			r.Errorf("after %s: %+v", time.Since(began), r.Status())
		}
		close(heal)
		r.wantProblem(r.after(0))
		r.wantLog("space is low", "space cannot be measured", "space is no longer low", "space is measured again")
	})
}

func TestAPoolThatFailsKeepsItsFiguresAndItsWarning(t *testing.T) {
	watch(t, []string{"lvm:vg/thin"}, func(r *rig) {
		p := r.pools[0]
		p.fill(90, 500)
		r.after(aRound)
		p.set(func() { p.now, p.err = pool.Space{}, errors.New("no helper") })
		r.wantProblem(r.after(time.Minute), "no helper", "1m0s old", "90% full")
		r.wantLog("space is low", "space cannot be measured")
	})
}

func TestRefreshDoesNotTakeALookThatBeganBeforeIt(t *testing.T) {
	watch(t, []string{"lvm:vg/thin"}, func(r *rig) {
		p := r.pools[0]
		p.set(func() { p.delay = time.Second / 2 })
		r.after(aRound)
		p.fill(30, 600)
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { r.Refresh(r.Context()) })
		}
		callers.Wait()
		if s := r.Status()[0]; s.Promised != 600<<30 || p.lookCount() != 3 {
			r.Errorf("after %d looks: %+v", p.lookCount(), s)
		}
	})
}

func TestASlowPoolIsAskedSeldom(t *testing.T) {
	watch(t, []string{"lvm:vg/thin"}, func(r *rig) {
		p := r.pools[0]
		p.set(func() { p.delay = 5 * time.Second })
		for range 600 {
			r.Refresh(r.Context())
			r.wantProblem(r.after(time.Second))
		}
		p.set(func() { p.delay = 0 })
		if looks := p.lookCount(); looks > 8 {
			r.Errorf("%d looks in ten minutes", looks)
		}
		r.after(time.Minute)
	})
}

func TestAPoolThatHasLeftIsForgotten(t *testing.T) {
	watch(t, []string{"lvm:vg/thin"}, func(r *rig) {
		p := r.pools[0]
		p.set(func() { p.delay, p.err = time.Second, errors.New("gone") })
		r.after(aRound)
		r.replan(func(p *space.Plan) { p.Places = nil })
		began := time.Now()
		r.LetGo()
		if waited := time.Since(began); waited != time.Second {
			r.Errorf("waited %s for the last look", waited)
		}
		time.Sleep(time.Minute)
		if len(r.Status()) != 0 || p.lookCount() != 2 {
			r.Errorf("after %d looks: %+v", p.lookCount(), r.Status())
		}
		r.wantLog()
	})
}

func TestNoTwoPlacesShareAName(t *testing.T) {
	watch(t, nil, func(r *rig) {
		measure := func(context.Context) (space.Figures, error) { return space.Figures{Name: "/mnt/\xff"}, nil }
		r.replan(func(p *space.Plan) {
			p.Places = []space.Place{{Key: "a", Kind: admin.SpaceOfFiles, Measure: measure}, {Key: "b", Kind: admin.SpaceOfFiles, Measure: measure}}
		})
		if first := r.after(0); first.Name != "/mnt/\ufffd" || first.Low || r.Status()[1].Name != "/mnt/\ufffd (b)" {
			r.Errorf("%+v", r.Status())
		}
	})
}
