package top

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/srptd/srptd/internal/admin"
)

// answerWait is how long the daemon may take before it counts as away.
const answerWait = 10 * time.Second

// Options say what to watch.
type Options struct {
	Status   func(context.Context) (admin.Status, error)
	Interval time.Duration
}

type sample struct {
	status admin.Status
	err    error
}

// watch gives w a first status, and fails if there is none. It then sends a sample
// for each interval, with an error in it while the daemon does not answer.
func (o Options) watch(ctx context.Context, w *window) (<-chan sample, error) {
	ask := func() (s sample) {
		ctx, cancel := context.WithTimeout(ctx, answerWait)
		defer cancel()
		s.status, s.err = o.Status(ctx)
		return s
	}
	first := ask()
	if first.err != nil {
		return nil, first.err
	}
	w.advance(&first.status)
	samples := make(chan sample)
	go func() {
		defer close(samples)
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
				return
			case <-time.After(o.Interval):
			}
			select {
			case <-ctx.Done():
			case samples <- ask():
			}
		}
	}()
	return samples, nil
}

// Print writes a report for each interval: count of them, or if that is 0, until
// ctx ends. An interval in which the daemon is away counts, and is an error if it is the last.
func Print(ctx context.Context, out io.Writer, opts Options, count int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var w window
	samples, err := opts.watch(ctx, &w)
	if err != nil {
		return err
	}
	v := view{width: math.MaxInt32, glyphs: &asciiGlyphs}
	for s := range samples {
		if ctx.Err() != nil {
			break
		}
		lines := []line{{say(plain, "%s  %v", time.Now().Format(time.RFC3339), s.err)}}
		if s.err == nil {
			w.advance(&s.status)
			if !w.measured {
				continue
			}
			lines = v.report(&w, time.Now())
		}
		if _, err := io.WriteString(out, join(lines, false, "", "\n")+"\n"); err != nil {
			return err
		}
		count--
		if count == 0 {
			return s.err
		}
	}
	return nil
}

func join(lines []line, colour bool, before, between string) string {
	texts := make([]string, len(lines))
	for i, l := range lines {
		texts[i] = before + l.render(colour)
	}
	return strings.Join(texts, between)
}

const (
	// These switch the second screen, the cursor and the wrapping of long lines.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[K"
)

// IsScreen reports whether Show can draw on out.
func IsScreen(out *os.File) bool {
	return term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb"
}

// Show draws on a terminal until the user quits or ctx ends, and leaves it as it was.
func Show(ctx context.Context, in, out *os.File, opts Options) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var w window
	samples, err := opts.watch(ctx, &w)
	if err != nil {
		return err
	}
	keys := make(chan string)
	if saved, rawErr := term.MakeRaw(int(in.Fd())); rawErr == nil {
		defer func() { err = errors.Join(err, term.Restore(int(in.Fd()), saved)) }()
		go readKeys(ctx, in, keys)
	}
	if _, err := out.WriteString(enterScreen); err != nil {
		return err
	}
	defer func() { _, _ = out.WriteString(leaveScreen) }() // The terminal may have gone.
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	defer signal.Stop(resized)

	v := view{glyphs: localGlyphs(), graphs: true}
	var trouble error
	for {
		if err := v.paint(out, &w, trouble); err != nil {
			return err
		}
		select {
		case <-resized:
		case s, open := <-samples:
			if !open {
				return nil
			}
			trouble = s.err
			if trouble == nil {
				w.advance(&s.status)
			}
		case typed := <-keys:
			if v.press(typed) {
				return nil
			}
		}
	}
}

func (v *view) paint(out *os.File, w *window, trouble error) error {
	width, height, _ := term.GetSize(int(out.Fd())) // A serial line reports no size, and gets 80 by 24.
	v.width, v.height = cmp.Or(max(width, 0), 80), cmp.Or(max(height, 0), 24)
	lines := v.screen(w, trouble)
	lines = append(lines, make([]line, v.height-len(lines))...)
	_, err := out.WriteString(home + join(lines, os.Getenv("NO_COLOR") == "", clearLine, "\r\n"))
	return err
}

func localGlyphs() *glyphs {
	locale := strings.ToLower(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG")))
	if strings.Contains(strings.ReplaceAll(locale, "-", ""), "utf8") {
		return &unicodeGlyphs
	}
	return &asciiGlyphs
}

// readKeys sends what is typed. A read of a terminal cannot be interrupted, so it may
// still be waiting after Show has returned.
func readKeys(ctx context.Context, in io.Reader, keys chan<- string) {
	for buffer := make([]byte, 64); ; {
		n, err := in.Read(buffer)
		if err != nil {
			return
		}
		select {
		case keys <- string(buffer[:n]):
		case <-ctx.Done():
			return
		}
	}
}

// namedKeys turns the escape sequences of the arrow and page keys into the letters that do the same.
var namedKeys = strings.NewReplacer("\x1b[A", "k", "\x1b[B", "j", "\x1bOA", "k", "\x1bOB", "j", "\x1b[5~", "b", "\x1b[6~", " ")

func (v *view) press(typed string) (quit bool) {
	const controlC, controlD = 3, 4
	for _, key := range namedKeys.Replace(typed) {
		switch key {
		case 'q', 'Q', controlC, controlD:
			return true
		case 's':
			v.busiestFirst = !v.busiestFirst
		case 'j':
			v.scroll++
		case 'k':
			v.scroll--
		case ' ':
			v.scroll += v.height / 2
		case 'b':
			v.scroll -= v.height / 2
		}
	}
	return false
}
