package space

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/scsi"
)

const (
	// tick is how often the plan is read, and the least pause between looks at a file system.
	tick = 4 * time.Second
	// poolPause is the least between looks at a pool, which may cost a process or a login to a cluster.
	poolPause = 10 * time.Second
	// A pause is also restFactor times as long as the last look took, up to longestPause.
	restFactor, longestPause = 20, 2 * time.Minute
	// A look is overdue after three times as long as the last one took, within these bounds.
	leastPatience, mostPatience = 15 * time.Second, time.Minute
	// lookLimit gives a look up, where that can be done.
	lookLimit = 5 * time.Minute
	// freshWait is how long Refresh and LetGo wait.
	freshWait = 2 * time.Second
)

// Watcher has the last figures of every place. Its methods may be called from any goroutine, and only Refresh and LetGo wait.
type Watcher struct {
	ctx  context.Context
	log  logrus.FieldLogger
	plan func() Plan

	// following keeps plans in order. It is taken before mu.
	following sync.Mutex

	mu        sync.Mutex
	threshold int
	places    []*watched
	// homes has the place of each unit.
	homes map[*scsi.Disk]*watched
	// looks has a channel for each look in progress, also at a place that has left the plan. It is closed at its end.
	looks map[*watched]chan struct{}
}

// watched is a place with what is known of it. Watcher.mu guards it.
type watched struct {
	Place
	// figures are the last good ones, or nil, and measured is when they came.
	figures  *Figures
	measured time.Time
	took     time.Duration
	shortage shortage
	// failure is that of the last look.
	failure error
	// added is when it came into the plan, and due when it is to be looked at next.
	added, due time.Time
	// looking is when the look in progress began, or zero.
	looking time.Time
	// next, if someone waits for it, is closed when the next look that begins has ended.
	next chan struct{}
	// silent is set once it has been logged that looks fail or hang.
	silent  bool
	dropped bool
}

// New returns a watcher that looks at nothing until Follow or Run, nor after ctx has ended. plan must not block.
func New(ctx context.Context, log logrus.FieldLogger, plan func() Plan) *Watcher {
	return &Watcher{ctx: ctx, log: log, plan: plan, looks: map[*watched]chan struct{}{}}
}

// Run follows the plan until the watcher's context ends.
func (w *Watcher) Run() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		w.Follow()
		select {
		case <-ticker.C:
		case <-w.ctx.Done():
			return
		}
	}
}

// Follow puts the present plan in force, and starts the looks that are due.
func (w *Watcher) Follow() {
	w.following.Lock()
	defer w.following.Unlock()
	plan := w.plan()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.adopt(plan.Places)
	rejudge := w.threshold != plan.Threshold
	w.threshold = plan.Threshold
	for _, p := range w.places {
		if rejudge && p.figures != nil {
			w.setShortage(p, judge(p.figures, w.threshold, shortage{}))
		}
		w.tellUnits(p)
		w.logSilence(p)
		if !time.Now().Before(p.due) {
			w.startLook(p)
		}
	}
}

func (w *Watcher) adopt(places []Place) {
	old, homes := map[Key]*watched{}, make(map[*scsi.Disk]*watched, len(w.homes))
	for _, p := range w.places {
		old[p.Key] = p
	}
	w.places = make([]*watched, len(places))
	for i, place := range places {
		p := cmp.Or(old[place.Key], &watched{added: time.Now()})
		delete(old, place.Key)
		p.Place, w.places[i] = place, p
		for _, unit := range place.Units {
			homes[unit] = p
		}
	}
	for _, p := range old {
		p.dropped = true
	}
	for unit := range w.homes {
		if homes[unit] == nil {
			unit.SetSpace(nil)
		}
	}
	w.homes = homes
}

// Refresh measures the pools again, and waits briefly for those that are known to be quick.
// The others keep their own pace, so no caller can make a slow pool work harder.
func (w *Watcher) Refresh(ctx context.Context) {
	w.Follow()
	var looks []chan struct{}
	w.mu.Lock()
	for _, p := range w.places {
		if p.Kind == admin.SpaceOfFiles || p.took > freshWait || p.waiting() > freshWait {
			continue
		}
		if p.next == nil {
			p.next = make(chan struct{})
		}
		looks = append(looks, p.next)
		w.startLook(p)
	}
	w.mu.Unlock()
	awaitBriefly(ctx, looks)
}

// LetGo follows the plan, and waits briefly for the looks at places that have left it, so that those can be unmounted.
func (w *Watcher) LetGo() {
	w.Follow()
	var looks []chan struct{}
	w.mu.Lock()
	for p, ended := range w.looks {
		if p.dropped {
			looks = append(looks, ended)
		}
	}
	w.mu.Unlock()
	awaitBriefly(w.ctx, looks)
}

func awaitBriefly(ctx context.Context, looks []chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, freshWait)
	defer cancel()
	for _, ended := range looks {
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
}

// startLook does nothing while one is in progress, so a place that hangs keeps one thread.
func (w *Watcher) startLook(p *watched) {
	if !p.looking.IsZero() || w.ctx.Err() != nil {
		return
	}
	measure, ended := p.Measure, cmp.Or(p.next, make(chan struct{}))
	p.looking, p.next, w.looks[p] = time.Now(), nil, ended
	go func() {
		ctx, cancel := context.WithTimeout(w.ctx, lookLimit)
		defer cancel()
		figures, err := measure(ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.looks, p)
		close(ended)
		if !p.dropped && w.ctx.Err() == nil {
			w.endLook(p, &figures, err)
		}
	}()
}

func (w *Watcher) endLook(p *watched, figures *Figures, err error) {
	began, took := p.looking, p.waiting()
	p.looking, p.failure = time.Time{}, err
	pause := poolPause
	if p.Kind == admin.SpaceOfFiles {
		pause = tick / 2 // so that no tick is missed
	}
	switch {
	case errors.Is(err, errDisplaced):
		p.failure = nil
	case err == nil:
		p.figures, p.measured, p.took = figures, time.Now(), took
		pause = max(pause, min(restFactor*took, longestPause))
		w.setShortage(p, judge(figures, w.threshold, p.shortage))
		w.tellUnits(p)
	}
	p.due = began.Add(took + pause)
	w.logSilence(p)
	if p.next != nil {
		w.startLook(p)
	}
}

// waiting is how long the look in progress has taken.
func (p *watched) waiting() time.Duration {
	if p.looking.IsZero() {
		return 0
	}
	return time.Since(p.looking)
}

func (p *watched) overdue() bool {
	return p.waiting() >= min(max(3*p.took, leastPatience), mostPatience)
}

func (w *Watcher) setShortage(p *watched, now shortage) {
	was := p.shortage
	p.shortage = now
	switch {
	case now.data && !was.data, now.metadata && !was.metadata:
		w.log.WithFields(logrus.Fields{"place": p.title(), "reason": p.lowProblem(w.threshold)}).Warn("space is low")
	case was.low() && !now.low():
		w.log.WithField("place", p.title()).Info("space is no longer low")
	}
}

func (w *Watcher) logSilence(p *watched) {
	problem := p.silenceProblem()
	switch {
	case problem != "" && !p.silent:
		w.log.WithFields(logrus.Fields{"place": p.title(), "reason": problem}).Error("space cannot be measured")
	case problem == "" && p.silent:
		w.log.WithField("place", p.title()).Info("space is measured again")
	}
	p.silent = problem != ""
}

func (w *Watcher) tellUnits(p *watched) {
	var space *scsi.Space
	if f := p.figures; f != nil {
		space = &scsi.Space{Used: f.Allocated, Available: f.Free, Low: p.shortage.low()}
		if w.threshold != 0 {
			space.Threshold = int64(float64(f.Allocated+f.Free) * float64(100-w.threshold) / 100)
		}
	}
	for _, unit := range p.Units {
		unit.SetSpace(space)
	}
}
