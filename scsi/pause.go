package scsi

import "sync"

// pauseGate keeps resets, which are not tasks and so meet no barrier, out of a pause.
// Each disk has one too, which does the same for changes of its reservations.
type pauseGate struct {
	mu      sync.Mutex
	pauses  int
	running int      // resets under way
	onQuiet []func() // pauses that wait for those
	waiting []func() // resets that wait for the pauses
}

// Pause holds every command and reset, to every disk, until resume is called. It calls
// drained, from any goroutine, once none can touch a store or change what the hosts
// share; drained must not block. Call resume at most once, and at any time.
func (s *Server) Pause(drained func()) (resume func()) {
	all := func(*Task) bool { return true }
	admission := &barrier{matches: all, holdsAt: beforeAdmit}
	stores := &barrier{matches: all, holdsAt: beforeStore, awaits: awaitStore, drained: func() { s.gate.whenQuiet(drained) }}
	s.gate.close()
	s.raise(admission, stores)
	return func() {
		s.release(stores)
		s.release(admission)
		s.gate.open()
	}
}

// holdPaused reports whether the task has to wait at the checkpoint for a pause, whose barriers have
// no disk. It then comes to the checkpoint again, where its own disk's may still stand.
func (t *Task) holdPaused(at checkpoint, next stage) bool {
	everywhere := place{at: at}
	return t.lane.stands[everywhere] != nil && t.holdAtPlace(everywhere, func(t *Task) { t.pass(at, next) })
}

func (g *pauseGate) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pauses++
}

func (g *pauseGate) open() {
	g.mu.Lock()
	g.pauses--
	waiting := g.waiting
	g.waiting = nil
	g.mu.Unlock()
	for _, reset := range waiting {
		g.enter(reset)
	}
}

// enter calls reset, now or when no pause is left. It must end with leave.
func (g *pauseGate) enter(reset func()) {
	g.mu.Lock()
	paused := g.pauses > 0
	if paused {
		g.waiting = append(g.waiting, reset)
	} else {
		g.running++
	}
	g.mu.Unlock()
	if !paused {
		reset()
	}
}

func (g *pauseGate) leave() {
	g.mu.Lock()
	g.running--
	var due []func()
	if g.running == 0 {
		due, g.onQuiet = g.onQuiet, nil
	}
	g.mu.Unlock()
	for _, quiet := range due {
		quiet()
	}
}

func (g *pauseGate) whenQuiet(quiet func()) {
	g.mu.Lock()
	g.running++
	g.onQuiet = append(g.onQuiet, quiet)
	g.mu.Unlock()
	g.leave()
}
